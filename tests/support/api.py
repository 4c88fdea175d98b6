"""What the tests of the Python API share."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support.machine import ROOT
from support.running import BECOME

MEBIBYTE = 2**20


def burn(cpu_s):
    until = time.thread_time() + cpu_s
    while time.thread_time() < until:
        pass


def names(phases):
    return [phase.name for phase in phases]


def values(phase):
    return {name: metric.value for name, metric in phase.metrics.items()}


def python(code, *arguments):
    """A command line."""
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run_python(command, **options):
    result = subprocess.run(
        [*BECOME, *command], capture_output=True, text=True, timeout=120, **options
    )
    assert result.returncode == 0, result.stderr
    return result


def example(name):
    return run_python([sys.executable, ROOT / "examples" / f"{name}.py"]).stdout


def workers_of(pid=None):
    """Those that hold a pidfd of the process. A session's worker is not its child."""
    client, workers = f"\nPid:\t{pid or os.getpid()}\n", []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"jtrace.api.jobs" not in (words := (process / "cmdline").read_bytes().split(b"\0")):
                continue
            pidfd = words[words.index(b"jtrace.api.jobs") + 1].split(b",")[-1].decode()
            if client in (process / "fdinfo" / pidfd).read_text():
                workers.append(int(process.name))
    return workers


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def assert_adds_up(phases, report):
    """The occurrences of each name make that name's row in the report."""
    for row in report.to_dict()["phases"]:
        own = [phase for phase in phases if phase.name == row["name"]]
        for metric, key in (("proc_cpu_time", "cpu_s"), ("page-faults", "page_faults")):
            total = sum(values(phase)[metric] for phase in own)
            assert total == pytest.approx(row[key], abs=1e-7), (row["name"], key)
