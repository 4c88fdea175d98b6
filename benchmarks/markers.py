"""What markers cost, traced and untraced."""

import json
import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.harness import JTRACE, build, interleave, ratio
from jtrace.collect.bpf.marker_sites import marker_sites
from jtrace.kernel import bpf_features, bpf_syscall
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.sdt import read_probes

ROUNDS = 15
TRACED_MARKERS = 200_000


def _loop_ns(*command: object) -> float:
    return float(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)


@contextmanager
def _empty_probes(program: str) -> Iterator[None]:
    """A program that returns at once, on the very instructions that jtrace would probe."""
    with ExitStack() as cleanup, open(program, "rb") as file:
        elf, call_probes = ElfFile(file.fileno()), bpf_features.probe_features().call_probes
        sites, _ = marker_sites(elf, read_probes(elf), zones=True, call_probes=call_probes)
        empty = bpf_syscall.load_program(
            bpf_features.KPROBE,
            bpf_features.RETURN_ZERO,
            attach_type=bpf_syscall.ATTACH_UPROBE_MULTI,
        )
        cleanup.callback(os.close, empty)
        points = [bpf_syscall.ProbePoint(site.file_offset, 0, 0) for site in sites]
        cleanup.callback(os.close, bpf_syscall.link_uprobes(empty, program, points))
        yield


def _compare(title: str, rivals: Mapping[str, Callable[[], float]]) -> None:
    """The first rival is the peer."""
    results = interleave(rivals, ROUNDS)
    peer = next(iter(results))
    print(f"\n{title}, in {ROUNDS} rounds\n{'':<22}{'ns':>9}  ratio to {peer} (quartiles)")
    for name, values in results.items():
        print(f"{name:<22}{statistics.median(values):>9.2f}  {ratio(values, results[peer])}")


def _untraced(program: str) -> None:
    print("\nAn untraced C marker, with its loop; the limit is 2 ns")
    for kind in ("zone", "phase"):
        median_ns = statistics.median(_loop_ns(program, kind, 10**8) for _ in range(ROUNDS))
        print(f"{kind:<22}{median_ns:>9.2f} ns")

    def statement_ns(module: str, function: str) -> float:
        setup = f"from {module} import {function}"
        return timeit.timeit(f"with {function}('x'): pass", setup, number=100_000) * 1e4

    _compare(
        "An untraced Python `with`; the limit is 0.3",
        {
            "nvtx.annotate": partial(statement_ns, "nvtx", "annotate"),
            "jtrace.zone": partial(statement_ns, "jtrace", "zone"),
        },
    )


def _traced(program: str) -> None:
    def with_empty_probes() -> float:
        with _empty_probes(program):
            return _loop_ns(program, "zone", TRACED_MARKERS)

    def traced(kind: str) -> float:
        return _loop_ns(JTRACE, "run", "-e", "", "--", program, kind, TRACED_MARKERS)

    if not bpf_features.probe_features().multi_uprobes:
        print("\nThe empty probe program needs Linux 6.6, so traced markers are not measured.")
        return
    _compare(
        "A traced C marker, with no hardware counters; the limit is 1.25",
        {
            "an empty program": with_empty_probes,
            "zone": partial(traced, "zone"),
            "phase": partial(traced, "phase"),
        },
    )


def _import_time() -> None:
    code = "import time; t = time.perf_counter(); import jtrace; print(time.perf_counter() - t)"
    times_s = [_loop_ns(sys.executable, "-P", "-c", code) for _ in range(ROUNDS)]
    print(f"\n`import jtrace`: {1000 * statistics.median(times_s):.1f} ms; the limit is 15 ms")


def _memory(program: str, folder: Path) -> None:
    print(f"\n{'zone entries':>12}{'counted':>12}  jtrace's peak memory")
    for entries in (1000, 1_000_000):
        command = [
            JTRACE,
            "run",
            "--json",
            str(folder / "r"),
            "--",
            program,
            "zone",
            str(2 * entries),
        ]
        # Read from /proc, as the peak that wait4 gives starts from the parent's.
        script = '"$@" >/dev/null 2>&1 & while grep -s VmHWM /proc/$!/status; do sleep 0.02; done'
        peak_kb = int(subprocess.check_output(["sh", "-c", script, "sh", *command]).split()[-2])
        (zone,) = json.loads((folder / "r").read_text())["zones"]
        print(f"{entries:>12,}{zone['count']:>12,}  {peak_kb * 1024 / 1e6:.1f} MB")


def main(folder: Path) -> None:
    include_dir = subprocess.check_output([JTRACE, "include-dir"], text=True).removesuffix("\n")
    program = build("marker_loop", folder, f"-I{include_dir}")
    _untraced(program)
    _traced(program)
    _import_time()
    _memory(program, folder)
