"""Measures this program, and takes each phase as it ends. Run it as root."""

import threading
import time

import jtrace


@jtrace.phase("sort")
def in_order(numbers: list[int]) -> list[int]:
    return sorted(numbers)


def show(session: jtrace.Session) -> None:
    for phase in session.phases:
        cpu_s = phase.metrics["proc_cpu_time"].value
        print(f"{phase.name}: {phase.duration_ms:.1f} ms, {cpu_s * 1000:.1f} ms of CPU")


with jtrace.Profiler().session() as session:
    watcher = threading.Thread(target=show, args=(session,))
    watcher.start()
    session.phase("fill")
    numbers = [n * 7919 % 100_003 for n in range(500_000)]
    in_order(numbers)
    session.phase("rest")
    time.sleep(0.1)
watcher.join()

print(session.summary)
print(session.report)
