"""How long a new process takes to get its probes."""

import os
import shutil
import statistics
import subprocess
from pathlib import Path

from benchmarks.harness import JTRACE, attached, build, build_with_markers, interleave, number_from

ROUNDS = 50
LIMIT_MS = 100
CHILDREN = 500


def _forks(folder: Path) -> None:
    command = build_with_markers("marked_children", folder), CHILDREN
    rivals = {
        "untraced": lambda: number_from(*command),
        "under run": lambda: number_from(JTRACE, "run", "--", *command),
    }
    print(f"\nA child that marks once, from its fork to its end, over {CHILDREN} children")
    for name, times_us in interleave(rivals, 9).items():
        print(f"{name:<12}{statistics.median(times_us):>6.0f} us")


def main(folder: Path) -> None:
    program = build("await_probe", folder)
    # Each round runs a new file, which jtrace has to read.
    copies = [shutil.copy(program, f"{program}-{number}") for number in range(ROUNDS)]
    with attached("--pid", str(os.getpid())):
        delays_ms = [float(subprocess.check_output([copy])) for copy in copies]
    print(
        f"\nMarkers live after an exec under attach, in {ROUNDS} rounds; the limit is {LIMIT_MS} ms"
    )
    print(f"median {statistics.median(delays_ms):.1f} ms, longest {max(delays_ms):.1f} ms")
    _forks(folder)
