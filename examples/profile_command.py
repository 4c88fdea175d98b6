"""Profiles a command whose phases begin at the tokens that it prints. Run it as root."""

import sys

import jtrace

PROGRAM = """
import time
print("__FILL__", flush=True)
squares = [n * n for n in range(1_000_000)]
print("__REST__", flush=True)
time.sleep(0.2)
"""

profiler = jtrace.Profiler(["rapl", "procfs"], define={"sources.procfs.poll_interval": "10ms"})
run = profiler.profile([sys.executable, "-c", PROGRAM])

for phase in run:
    print(f"{phase.name}: {phase.duration_ms:.1f} ms")
    for source in phase.sources:
        for metric in source.metrics:
            print(f"  {source.name:7} {metric.name:25} {metric.value:>14.6g} {metric.unit}")
print(run.summary)
print(run.report)
