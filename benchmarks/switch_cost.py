"""What tracing adds to a context switch."""

import os
import statistics
import subprocess
from pathlib import Path

from benchmarks.harness import JTRACE, attached_to, build, interleave, ratio

ROUNDS = 30


def main(folder: Path) -> None:
    ping_pong = [build("ping_pong", folder), str(max(os.sched_getaffinity(0)))]

    def switch_ns(*wrapper: str) -> float:
        return float(subprocess.run([*wrapper, *ping_pong], capture_output=True, check=True).stdout)

    def as_bystander() -> float:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idle, attached_to(idle.pid):
            return switch_ns()

    events = "task-clock,page-faults,context-switches"
    results = interleave(
        {
            "untraced": switch_ns,
            "jtrace run": lambda: switch_ns(JTRACE, "run", "-e", "", "--"),
            "beside a target": as_bystander,
            "perf stat": lambda: switch_ns("perf", "stat", "-e", events, "--"),
        },
        ROUNDS,
    )
    print(f"\nA context switch, with no hardware counters, in {ROUNDS} rounds")
    print(f"{'':<18}{'ns':>7}  ratio to untraced (quartiles)")
    for name, values in results.items():
        print(f"{name:<18}{statistics.median(values):>7.0f}  {ratio(values, results['untraced'])}")
