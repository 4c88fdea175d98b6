"""What sampling stacks costs the target, and how large the file is, beside `perf record -g`."""

import os
import statistics
import subprocess
from pathlib import Path

from benchmarks.harness import JTRACE, build, interleave, ratio
from jtrace.model.settings import DEFAULT_FREQUENCY_HZ

ROUNDS = 30
ROUND_S = 1.0
LONG_RUN_S = 30.0
_TRIAL_CALLS = 20_000


def main(folder: Path) -> None:
    program = build("call_tree", folder, "-fno-omit-frame-pointer")
    recording, perf_data = folder / "stacks.jtrace", folder / "perf.data"
    rate = str(DEFAULT_FREQUENCY_HZ)
    # Without its cache of build ids, perf writes nothing to the home folder.
    perf = ["perf", "record", "-g", "-F", rate, "--no-buildid-cache", "-o", str(perf_data), "--"]
    jtrace = [JTRACE, "run", "--frequency", rate, "--force", "-o", str(recording), "--"]

    def work_s(calls: float, *wrapper: str) -> float:
        command = [*wrapper, program, str(round(calls))]
        return float(subprocess.run(command, capture_output=True, check=True).stdout)

    calls_per_s = _TRIAL_CALLS / work_s(_TRIAL_CALLS)
    calls = calls_per_s * ROUND_S
    results = interleave(
        {
            "untraced": lambda: work_s(calls),
            "jtrace --stacks": lambda: work_s(calls, *jtrace),
            "perf record -g": lambda: work_s(calls, *perf),
        },
        ROUNDS,
    )
    print(f"\nFixed work in 12 frames, sampled at {rate} Hz, in {ROUNDS} rounds")
    print(f"{'':<18}{'s':>7}  ratio to untraced (quartiles)")
    for name, values in results.items():
        print(f"{name:<18}{statistics.median(values):>7.3f}  {ratio(values, results['untraced'])}")
    print(f"jtrace to perf: {ratio(results['jtrace --stacks'], results['perf record -g'])}")

    for wrapper in (jtrace, perf):
        work_s(calls_per_s * LONG_RUN_S, *wrapper)
    ours, theirs = map(os.path.getsize, (recording, perf_data))
    print(
        f"After {LONG_RUN_S:g} s: a recording of {ours / 1024:,.0f} KiB, perf.data of "
        f"{theirs / 1024:,.0f} KiB; ratio {ours / theirs:.3f}"
    )
