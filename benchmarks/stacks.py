"""What sampling stacks costs the target, and how large the file is, beside `perf record -g`."""

import os
import resource
import statistics
import subprocess
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import JTRACE, build, interleave, ratio
from jtrace.model.settings import DEFAULT_FREQUENCY_HZ

ROUNDS = 30
ROUND_S = 1.0
LONG_RUN_S = 30.0
_TRIAL_CALLS = 20_000


class _Run(NamedTuple):
    work_s: float
    """By the program's own clock, so without the tool's start and end."""
    cpu_s: float
    """Of the program and the tool together."""


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _interruptions(folder: Path, jtrace: list[str], perf: list[str]) -> None:
    """Unlike the time of fixed work, this does not move with the processor's speed."""
    program = build("interruptions", folder, "-fno-omit-frame-pointer")

    def share(wrapper: list[str]) -> float:
        return float(subprocess.run([*wrapper, program], capture_output=True, check=True).stdout)

    wrappers = {"untraced": [], "jtrace --stacks": jtrace, "perf record -g": perf}
    shares = interleave({name: partial(share, each) for name, each in wrappers.items()}, ROUNDS)
    print("The share of its time that a spinner loses to interruptions")
    for name, values in shares.items():
        print(f"{name:<18}{statistics.median(values):>8.2%}")
    print(f"jtrace to perf: {ratio(shares['jtrace --stacks'], shares['perf record -g'])}")


def main(folder: Path) -> None:
    program = build("call_tree", folder, "-fno-omit-frame-pointer")
    recording, perf_data = folder / "stacks.jtrace", folder / "perf.data"
    rate = str(DEFAULT_FREQUENCY_HZ)
    # Without its cache of build ids, perf writes nothing to the home folder.
    perf = ["perf", "record", "-g", "-F", rate, "--no-buildid-cache", "-o", str(perf_data), "--"]
    jtrace = [JTRACE, "run", "--frequency", rate, "--force", "-o", str(recording), "--"]

    def run(calls: float, *wrapper: str) -> _Run:
        command, before_s = [*wrapper, program, str(round(calls))], _children_cpu_s()
        work_s = float(subprocess.run(command, capture_output=True, check=True).stdout)
        return _Run(work_s, _children_cpu_s() - before_s)

    calls_per_s = _TRIAL_CALLS / run(_TRIAL_CALLS).cpu_s
    calls = calls_per_s * ROUND_S
    results = interleave(
        {
            "untraced": lambda: run(calls),
            "jtrace --stacks": lambda: run(calls, *jtrace),
            "perf record -g": lambda: run(calls, *perf),
        },
        ROUNDS,
    )
    print(f"\nFixed work in 12 frames, sampled at {rate} Hz, in {ROUNDS} rounds")
    print(f"{'':<18}{'work, s':>8}  {'ratio (quartiles)':<24}CPU with the tool's own, s")
    times_s = {name: [each.work_s for each in runs] for name, runs in results.items()}
    for name, values in times_s.items():
        cpu_s = statistics.median(each.cpu_s for each in results[name])
        compared = ratio(values, times_s["untraced"])
        print(f"{name:<18}{statistics.median(values):>8.3f}  {compared:<24}{cpu_s:.2f}")
    print(f"jtrace to perf: {ratio(times_s['jtrace --stacks'], times_s['perf record -g'])}")
    _interruptions(folder, jtrace, perf)

    with_ours, with_perf = (run(calls_per_s * LONG_RUN_S, *tool) for tool in (jtrace, perf))
    ours, theirs = map(os.path.getsize, (recording, perf_data))
    print(
        f"After {LONG_RUN_S:g} s: a recording of {ours / 1024:,.0f} KiB, perf.data of "
        f"{theirs / 1024:,.0f} KiB; ratio {ours / theirs:.3f}"
    )
    print(f"CPU with the tool's own: jtrace {with_ours.cpu_s:.1f} s, perf {with_perf.cpu_s:.1f} s")
