"""The program that `jtrace demo` traces, or with `neighbour`, the one that runs beside it."""

import os
import sys
import time

from jtrace.markers.phases import phase
from jtrace.markers.zones import zone

_NEIGHBOUR_LIMIT_S = 30


def burn(cpu_s: float) -> None:
    end_s = time.thread_time() + cpu_s
    while time.thread_time() < end_s:
        sum(range(1000))


def main() -> None:
    phase("load")
    data = b"x" * (64 << 20)
    del data
    phase("compute")
    for _ in range(20):
        with zone("step"):
            with zone("solve"):
                burn(0.02)
            burn(0.01)
    phase("wait")
    time.sleep(0.4)
    phase("workers")
    for _ in range(3):
        if not os.fork():
            burn(0.1)
            os._exit(0)
    for _ in range(3):
        os.wait()
    phase("finish")


def neighbour() -> None:
    parent, end_s = os.getppid(), time.monotonic() + _NEIGHBOUR_LIMIT_S
    time.sleep(0.5)  # lets jtrace see the machine idle first
    while os.getppid() == parent and time.monotonic() < end_s:
        burn(0.01)


if __name__ == "__main__":
    if sys.argv[1:] == ["neighbour"]:
        neighbour()
    else:
        main()
