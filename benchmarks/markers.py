"""What markers cost, traced and untraced."""

import json
import os
import subprocess
import sys
import timeit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.costs import Cost, ratios
from benchmarks.harness import JTRACE, attached, build_with_markers, interleave, number_from
from jtrace.collect.bpf.marker_sites import marker_sites
from jtrace.kernel import bpf_features, bpf_syscall
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.sdt import read_probes

ROUNDS = 15
TRACED_MARKERS = 100_000
UNTRACED_MARKERS = 10**8
_TIME_BY_NAME = """
usdt:{0}:jtrace:zone_begin {{ @name[tid] = str(arg0); @began[tid] = nsecs; }}
usdt:{0}:jtrace:zone_end {{ @ns[@name[tid]] = sum(nsecs - @began[tid]); }}
"""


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


def _untraced_python_zone() -> Cost:
    def statement_ns(module: str, function: str) -> float:
        setup = f"from {module} import {function}"
        return timeit.timeit(f"with {function}('x'): pass", setup, number=50_000) * 2e4

    rivals = {
        "jtrace": partial(statement_ns, "jtrace", "zone"),
        "nvtx": partial(statement_ns, "nvtx", "annotate"),
    }
    ours, theirs = interleave(rivals, 2 * ROUNDS).values()
    own, beside = f"{median(ours):.0f} ns", f"`nvtx.annotate`, {median(theirs):.0f} ns"
    return Cost("an untraced Python zone", own, beside, ratios(ours, theirs), 0.25)


def _traced(program: str) -> Iterator[Cost]:
    def with_empty_probes() -> float:
        with _empty_probes(program):
            return number_from(program, "zone", TRACED_MARKERS)

    def traced(kind: str) -> float:
        return number_from(JTRACE, "run", "-e", "", program, kind, TRACED_MARKERS)

    script, loop = _TIME_BY_NAME.format(program), f"{program} zone {TRACED_MARKERS}"
    results = interleave(
        {
            "an empty uprobe program": with_empty_probes,
            "bpftrace": lambda: number_from("bpftrace", "-e", script, "-c", loop),
            "zone": lambda: traced("zone"),
            "phase": lambda: traced("phase"),
        },
        ROUNDS,
    )
    for kind, peer, limit in (
        ("zone", "an empty uprobe program", 1.25),
        ("phase", "an empty uprobe program", 1.25),
        ("zone", "bpftrace", 1.0),
    ):
        ours, theirs = results[kind], results[peer]
        own, beside = f"{median(ours):.0f} ns", f"{peer}, {median(theirs):.0f} ns"
        yield Cost(f"a traced {kind} marker", own, beside, ratios(ours, theirs), limit)


def _bystander(program: str) -> Cost:
    def zones_ns() -> float:
        return number_from(program, "zone", UNTRACED_MARKERS)

    def beside_a_trace() -> float:
        with (
            subprocess.Popen([program, "wait", "0"], stdin=subprocess.PIPE) as target,
            attached("--pid", str(target.pid)),
        ):
            return zones_ns()

    ours, usual = interleave({"traced": beside_a_trace, "usual": zones_ns}, 2 * ROUNDS).values()
    own, beside = f"{median(ours):.2f} ns", f"with no trace, {median(usual):.2f} ns"
    what = "a zone marker outside the target, in a file that the target runs"
    return Cost(what, own, beside, ratios(ours, usual), 1.02, "{:.3f}")


def costs(folder: Path) -> Iterator[Cost]:
    program = build_with_markers("marker_loop", folder)
    if bpf_features.probe_features().multi_uprobes:
        yield from _traced(program)
    else:
        print("The empty probe program needs Linux 6.10, so traced markers are not measured.")
    yield _bystander(program)
    yield _untraced_python_zone()


def _untraced_c(program: str) -> None:
    print("\nAn untraced C marker, with its loop")
    for kind in ("zone", "phase"):
        times_ns = [number_from(program, kind, UNTRACED_MARKERS) for _ in range(9)]
        print(f"{kind:<22}{median(times_ns):>9.2f} ns")


def _import_time() -> None:
    code = "import time; t = time.perf_counter(); import jtrace; print(time.perf_counter() - t)"
    times_s = [number_from(sys.executable, "-P", "-c", code) for _ in range(ROUNDS)]
    print(f"\n`import jtrace`: {1000 * median(times_s):.1f} ms; the limit is 15 ms")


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
    program = build_with_markers("marker_loop", folder)
    _untraced_c(program)
    _import_time()
    _memory(program, folder)
