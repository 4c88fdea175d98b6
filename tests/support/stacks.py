"""Sampled stacks, made up and traced."""

import pytest

from jtrace.model.settings import Sampling
from jtrace.model.window import Frame, Sample

from .running import trace
from .windows import account, report_of, setup, window

SAMPLING = Sampling(999, ("cycles", "cache-misses"))


def sample(names, samples=1, *, pid=1, process="app", phase="(start)", event="cycles", events=None):
    names = names.split() if isinstance(names, str) else names
    frames = tuple(name if isinstance(name, Frame) else Frame(name, "app") for name in names)
    return Sample(pid, pid, process, phase, event, frames, samples, events or 1000 * samples)


def sampled_report(name="parse", **changes):
    """`load` takes 4 s, 3:1 in two functions. `solve` takes 2 s, and has one unsampled process."""
    kernel_read = Frame("vfs_read", "[kernel]")
    samples = (
        sample(["main", name], 30, phase="load"),
        sample(["main", "read", kernel_read], 10, phase="load"),
        sample(["main", name], 2, phase="load", event="cache-misses", events=70),
        sample("main solve solve", 15, phase="solve"),
    )
    accounts = (
        account(1, 4, phase="load", marks=1),
        account(1, 1.5, phase="solve", marks=1),
        account(2, 0.5, phase="solve", name="helper"),
    )
    return report_of(setup(sampling=SAMPLING, **changes), window(0, 6, *accounts, samples=samples))


def adding_up(report):
    for phase in report["phases"]:
        rows = [row for row in report["stacks"] if row["phase"] == phase["name"]]
        for key in ("cpu_s", "energy_j"):
            assert sum(row[key] or 0 for row in rows) == pytest.approx(phase[key] or 0, abs=1e-6)
    own_s = sum(function["self_cpu_s"] for function in report["functions"])
    assert own_s == pytest.approx(report["total"]["cpu_s"], abs=1e-6)
    return report


def trace_stacks(*command, options=(), **run_options):
    return adding_up(trace(*command, options=["--stacks", *options], **run_options))


def cpu_s_under(report, *path, **wanted):
    """Of the stacks that have these frames in a row: names, or pairs of a name and a module."""
    total_s = 0
    for row in report["stacks"]:
        frames = [report["frames"][number] for number in row["frames"]]
        is_match = any(
            all(
                step in (frame["name"], (frame["name"], frame["module"]))
                for step, frame in zip(path, frames[first:], strict=False)
            )
            for first in range(len(frames) - len(path) + 1)
        )
        if is_match and wanted.items() <= row.items():
            total_s += row["cpu_s"] or 0
    return total_s
