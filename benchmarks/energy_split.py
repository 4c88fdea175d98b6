"""The split on a simulated RAPL counter that draws idle watts plus watts for each busy CPU."""

import json
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import JTRACE
from jtrace.workflows.load import spinning

IDLE_W, BUSY_CPU_W = 10, 15
ROUNDS = 5
_BURNER = "import time\nwhile time.process_time() < 2: pass"


def _joules_so_far() -> float:
    with open("/proc/stat") as file:
        user, nice, system, _, _, irq, softirq = map(int, file.readline().split()[1:8])
    busy_s = (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")
    return IDLE_W * time.monotonic() + BUSY_CPU_W * busy_s


@contextmanager
def _simulated_rapl(sysfs: Path) -> Iterator[None]:
    zone, stop = sysfs / "class/powercap/intel-rapl:0", threading.Event()
    zone.mkdir(parents=True)
    (zone / "name").write_text("package-0\n")

    def draw() -> None:
        while not stop.wait(0.02):
            (zone / "draft").write_text(f"{round(_joules_so_far() * 1e6)}\n")
            (zone / "draft").replace(zone / "energy_uj")

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        time.sleep(0.1)
        yield
    finally:
        stop.set()
        thread.join()


def _errors(sysfs: Path, profile: str) -> tuple[float, float]:
    """Of jtrace's share, and of the whole machine's energy above idle."""
    options = ["--sysfs", str(sysfs), "--calibration", profile, "--json", "-"]
    command = [JTRACE, "run", *options, "--", sys.executable, "-I", "-S", "-c", _BURNER]
    report = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    truth_j = BUSY_CPU_W * report["total"]["cpu_s"]
    whole_machine_j = report["energy"]["machine_j"] - IDLE_W * report["wall_s"]
    return report["total"]["energy_j"] / truth_j - 1, whole_machine_j / truth_j - 1


def _spread(errors: tuple[float, ...]) -> str:
    return f"{statistics.median(errors):+.1%} ({min(errors):+.1%} to {max(errors):+.1%})"


def main(folder: Path) -> None:
    print(f"\nError in a spinner's energy on a simulated counter, in {ROUNDS} rounds")
    print(f"{'idle':<13}{'neighbour':<11}{'jtrace':<28}whole machine less idle")
    profile = str(folder / "profile.json")
    with _simulated_rapl(folder):
        subprocess.check_output([JTRACE, "calibrate", "--sysfs", folder, "-o", profile])
        for source, path in (("learnt", ""), ("calibrated", profile)):
            for neighbours in ([], [max(os.sched_getaffinity(0))]):
                with spinning(neighbours, 60):
                    ours, theirs = zip(*(_errors(folder, path) for _ in range(ROUNDS)), strict=True)
                kind = "busy" if neighbours else "none"
                print(f"{source:<13}{kind:<11}{_spread(ours):<28}{_spread(theirs)}")
