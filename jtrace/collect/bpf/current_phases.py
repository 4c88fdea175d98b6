"""The phases that processes are in when a trace begins, from the record that jtrace.h keeps."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.marker_sites import PHASE_RECORD
from jtrace.collect.bpf.names import PhaseNames, read_memory
from jtrace.ebpf.records import NAME_BYTES, Injection, ReservedPhase
from jtrace.kernel.processes import mappings
from jtrace.kernel.task_usage import read_stat

_MAX_ANCESTORS = 64


class CurrentPhase(NamedTuple):
    name: bytes | None
    """None before the first marker."""
    is_inherited: bool = False
    is_in_doubt: bool = False


def read_current_phase(pid: int, offsets_by_inode: Mapping[int, int]) -> CurrentPhase | None:
    """None if the process has no record."""
    records = []
    for mapping in mappings(pid):
        offset = offsets_by_inode.get(mapping.inode)
        if offset is not None and mapping.is_writable and (address := mapping.address_of(offset)):
            data = read_memory(pid, address, PHASE_RECORD.size)
            records += (
                [PHASE_RECORD.unpack(data)] if data and len(data) == PHASE_RECORD.size else []
            )
    for column, pointers in enumerate(zip(*records, strict=True)):
        texts = (read_memory(pid, pointer, NAME_BYTES) for pointer in pointers if pointer)
        if names := {text and text.partition(b"\0")[0] for text in texts}:
            # Libraries that were loaded apart have a record each, and none says which is newer.
            is_in_doubt = len(names) > 1 or None in names
            return CurrentPhase(names.pop(), bool(column), is_in_doubt)
    return CurrentPhase(None) if records else None


def _ancestors(pid: int) -> Iterator[int]:
    for _ in range(_MAX_ANCESTORS):
        stat = read_stat(f"/proc/{pid}")
        if not (stat and (pid := stat.parent_pid)):
            return
        yield pid


def phases_under_way(
    pids: Iterable[int], read: Callable[[int], CurrentPhase | None]
) -> dict[int, CurrentPhase]:
    """Leaves out the processes that only follow another one's phases."""
    found = {pid: phase for pid in pids if (phase := read(pid))}
    marking = {pid for pid, phase in found.items() if phase.name is not None or phase.is_in_doubt}
    return {
        pid: phase
        for pid, phase in found.items()
        if not (phase.is_inherited and marking.intersection(_ancestors(pid)))
    }


def inject_phases_under_way(
    ledger: Ledger,
    names: PhaseNames,
    process_by_pid: Mapping[int, int],
    record_offsets: Mapping[int, int],
    root_pid: int,
    start_ns: int,
) -> Iterator[str]:
    """Yields notes. The probes are live by now, and a marker that they have seen wins."""
    read = partial(read_current_phase, offsets_by_inode=record_offsets)
    for pid, found in phases_under_way(process_by_pid, read).items():
        if found.is_in_doubt:
            yield f"The phase that PID {pid} was in is (unknown): its libraries disagree on it."
            phase: int = ReservedPhase.PHASE_UNKNOWN
        elif found.name is not None:
            phase = names.id_for(found.name)
        elif pid == root_pid:
            phase = ReservedPhase.PHASE_START
        else:
            continue
        ledger.inject_phase(Injection.INJECT_FOUND, process_by_pid[pid], phase, start_ns)
        if read(pid) is None:  # it has exited, perhaps before there was a phase to end
            ledger.inject_phase(Injection.INJECT_END, process_by_pid[pid], 0, start_ns)
