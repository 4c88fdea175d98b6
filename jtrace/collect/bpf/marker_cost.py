"""Measuring what a zone marker costs, on a private copy of markers/trial.so."""

import ctypes
import os
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from jtrace import markers
from jtrace.collect.bpf.given_zones import GivenZones
from jtrace.collect.bpf.marker_links import Closer, MarkerLinker, close_together
from jtrace.collect.bpf.marker_sites import marker_sites
from jtrace.collect.bpf.names import trap_name
from jtrace.ebpf.records import Trap
from jtrace.kernel.syscalls import libc, memfd_create
from jtrace.model.settings import FunctionZone, Settings
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.sdt import read_probes

_SPANS_PER_ROUND = 100
_ROUNDS = 7


def _marker_cost_ns(linker: MarkerLinker, trap: Trap, cleanup: ExitStack) -> int:
    copy = memfd_create("trial")
    cleanup.callback(os.close, copy)
    with open(os.path.join(os.path.dirname(markers.__file__), "trial.so"), "rb") as file:
        os.write(copy, file.read())
    path, elf = f"/proc/self/fd/{copy}", ElfFile(copy)
    library = ctypes.CDLL(path)
    cleanup.callback(libc.dlclose, ctypes.c_void_p(library._handle))

    if trap == Trap.TRAP_FUNCTION:
        settings = Settings(function_zones=(FunctionZone("probed_function", path),))
        sites = GivenZones(settings, call_probes=False).sites(elf, path, ())
        run = library.run_function
    else:
        probes = read_probes(elf)
        sites, _ = marker_sites(elf, probes, zones=True, call_probes=trap == Trap.TRAP_CALL)
        run = library.run_zones
    links: list[Closer] = []
    cleanup.callback(close_together, links)
    numbers, pid = linker.number_markers(sites), os.getpid()
    links += linker.link_process(path, sites, numbers, pid)
    links += linker.link_thread(path, sites, numbers, pid, pid)

    rounds_ns = []
    for _ in range(_ROUNDS):
        start_ns = time.thread_time_ns()
        run(ctypes.c_long(_SPANS_PER_ROUND))
        rounds_ns.append(time.thread_time_ns() - start_ns)
    return sorted(rounds_ns)[_ROUNDS // 2] // (2 * _SPANS_PER_ROUND)


def marker_costs_ns(
    linker: MarkerLinker, traps: Iterable[Trap], cleanup: ExitStack
) -> dict[str, int]:
    """For after the last window. A cost that cannot be measured is left out."""
    costs = {}
    for trap in traps:
        with suppress(OSError):
            linker.begin_trial()
            costs[trap_name(trap)] = _marker_cost_ns(linker, trap, cleanup)
    return costs
