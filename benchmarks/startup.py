"""The wall time and peak memory of tracing a command that does nothing."""

import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import JTRACE, interleave, ratio

ROUNDS = 20
LIMIT_S = 0.4
LIMIT_MB = 50


def _wall_s_and_peak_mb(*command: str) -> tuple[float, float]:
    start_s = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start_s, usage.ru_maxrss * 1024 / 1e6


def main(_folder: Path) -> None:
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "perf stat true": ["perf", "stat", "true"],
        "jtrace run true": [JTRACE, "run", "--", "true"],
    }
    rivals = {name: partial(_wall_s_and_peak_mb, *command) for name, command in commands.items()}
    results = interleave(rivals, ROUNDS)
    python_s = [wall_s for wall_s, _ in results["python -c pass"]]
    print(f"\nStart-up, in {ROUNDS} rounds; jtrace should stay under {LIMIT_S} s and {LIMIT_MB} MB")
    print(f"{'':<18}{'s':>7}  ratio to Python (quartiles)")
    for name, values in results.items():
        walls_s = [wall_s for wall_s, _ in values]
        print(f"{name:<18}{statistics.median(walls_s):>7.3f}  {ratio(walls_s, python_s)}")
    # A child's peak starts from its parent's, so the smaller peers' would show this process.
    print(
        f"jtrace's peak memory: {max(peak_mb for _, peak_mb in results['jtrace run true']):.1f} MB"
    )
