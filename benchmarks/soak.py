"""`python -m benchmarks.soak`, as root: `attach --all` under churn must stay flat, and right.

It needs no quiet machine, and exits with 1 if a check fails.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.harness import JTRACE, build, move_apart
from jtrace.kernel.bpf_syscall import Map
from jtrace.kernel.cgroups import mounted_hierarchies
from jtrace.kernel.syscalls import checked, libc, pidfd_open

PARTS = 5
SAMPLES = 600
MAX_CPU_ERROR = 0.01
_HASH_MAP = "1"
_PIDFD_GETFD = 438  # on every architecture


class Sample(NamedTuple):
    memory_kb: int
    map_entries: int
    open_files: int


def _fields(path: Path) -> dict[str, str]:
    lines = (line.split() for line in path.read_text().splitlines())
    return {line[0].rstrip(":"): line[1] for line in lines if len(line) > 1}


def _entries(pidfd: int, fd: int, facts: dict[str, str]) -> int:
    copy, key_bytes = checked(libc.syscall(_PIDFD_GETFD, pidfd, fd, 0)), int(facts["key_size"])
    try:
        batches = Map(copy, key_bytes, int(facts["value_size"])).batches(delete=False)
        return sum(len(keys) for keys, _ in batches) // key_bytes
    finally:
        os.close(copy)


def _sample(pid: int) -> Sample:
    files, entries, pidfd = list(Path(f"/proc/{pid}/fdinfo").iterdir()), 0, pidfd_open(pid)
    for file in files:
        with suppress(FileNotFoundError):
            if (facts := _fields(file)).get("map_type") == _HASH_MAP:
                entries += _entries(pidfd, int(file.name), facts)
    os.close(pidfd)
    return Sample(int(_fields(Path(f"/proc/{pid}/status"))["VmRSS"]), entries, len(files))


@contextmanager
def _own_cgroup() -> Iterator[tuple[Path, str]]:
    """Its folder and its path."""
    hierarchy = next((each for each in mounted_hierarchies() if not each.number), None)
    if hierarchy is None:
        sys.exit("the soak needs cgroup v2")
    top = tempfile.mkdtemp(prefix="jtrace-soak-", dir=hierarchy.mount_point)
    try:
        yield Path(top), hierarchy.path(top)
    finally:
        for folder, _, _ in os.walk(top, topdown=False):
            os.rmdir(folder)


def _soak(command: Sequence[str], seconds: float) -> tuple[list[Sample], dict[str, Any]]:
    samples, pipe = [], subprocess.PIPE
    attach = [JTRACE, "attach", "--all", "--json", "-"]
    with subprocess.Popen(attach, stdout=pipe, stderr=pipe, text=True) as tracer:
        try:
            line = tracer.stderr.readline() if tracer.stderr else ""
            if not line.startswith("jtrace: tracing"):
                sys.exit(line)
            with subprocess.Popen(command) as workload:
                while workload.poll() is None:
                    samples.append(_sample(tracer.pid))
                    time.sleep(max(0.1, 0.93 * seconds / SAMPLES))  # out of step with the windows
        finally:
            tracer.terminate()
        output, errors = tracer.communicate()
    if workload.returncode or tracer.returncode:
        sys.exit(errors or "the workload failed")
    return samples, json.loads(output)


def _growth(samples: Sequence[Sample], slack: Sample) -> Iterator[str]:
    """jtrace's bounded tables fill at first. From then on, a leak would lift even the troughs."""
    size = len(samples) // PARTS
    parts = [samples[size * part : size * (part + 1)] for part in range(PARTS)]
    print(f"{'least to most':<14}", *(f"{f'part {part + 1}':>15}" for part in range(PARTS)))
    for place, name in enumerate(Sample._fields):
        values = [[sample[place] for sample in part] for part in parts]
        print(f"{name:<14}", *(f"{f'{min(each)} to {max(each)}':>15}" for each in values))
        if min(values[-1]) > min(values[PARTS // 2]) + slack[place]:
            yield f"{name} grew"


def _errors(report: dict[str, Any], path: str, usage_s: float) -> Iterator[str]:
    rows = [row for row in report["cgroups"] if f"{row['path']}/".startswith(f"{path}/")]
    cpu_s = sum(row["cpu_s"] for row in rows)
    lost = {kind: count for kind, count in report["lost"].items() if count}
    print(f"CPU time: {cpu_s:.3f} s in {len(rows):,} rows; usage_usec: {usage_s:.3f} s")
    print(f"ratio: {cpu_s / usage_s:.5f}; lost: {lost or 'nothing'}")
    if abs(cpu_s / usage_s - 1) > MAX_CPU_ERROR:
        yield "the CPU time is off"
    if any(row["path"] == "(unknown)" for row in report["cgroups"]):
        yield "some cgroups have no name"
    # A task whose record the kernel refused is taken in at its next switch, with all its time.
    if lost.keys() & {"accounts", "events", "cgroups"}:
        yield "something was dropped"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--processes", type=int, default=200_000)
    # Python keeps the memory of the busiest window so far, which other programs can cause.
    parser.add_argument("--slack-kb", type=int, default=2048, help="by which memory may grow")
    arguments = parser.parse_args()
    move_apart()
    with tempfile.TemporaryDirectory() as folder, _own_cgroup() as (cgroup, path):
        command = [build("churn", Path(folder)), cgroup, arguments.processes, arguments.seconds]
        samples, report = _soak(list(map(str, command)), arguments.seconds)
        usage_s = int(_fields(cgroup / "cpu.stat")["usage_usec"]) / 1e6
    print(f"{arguments.processes:,} processes in {report['wall_s']:.0f} s")
    # Accounts are emptied each second.
    slack = Sample(arguments.slack_kb, round(arguments.processes / arguments.seconds), 2)
    if failures := [*_growth(samples, slack), *_errors(report, path, usage_s)]:
        sys.exit(f"FAILED: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
