"""The phases that processes are in when a trace begins, from the record that jtrace.h keeps."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.marked_files import MarkedFile
from jtrace.collect.bpf.marker_sites import PHASE_RECORD
from jtrace.collect.bpf.names import PhaseNames, read_memory
from jtrace.collect.names import Note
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


def _record_offsets(files: Iterable[MarkedFile]) -> dict[int, int]:
    """By inode number alone: on some file systems, /proc/PID/maps names another device."""
    offsets = ((file.id.inode, file.phase_record_offset) for file in files)
    return {inode: offset for inode, offset in offsets if offset is not None}


class PhasesUnderWay:
    """Tells the ledger of phases that began before their process had probes.

    The probes are live by now, and a marker that they have seen wins.
    """

    def __init__(self, ledger: Ledger, names: PhaseNames, root_pid: int, note: Note) -> None:
        self._ledger = ledger
        self._names = names
        self._root_pid = root_pid
        self._note = note

    def inject_at_start(
        self,
        process_by_pid: Mapping[int, int],
        files_by_pid: Mapping[int, Iterable[MarkedFile]],
        start_ns: int,
    ) -> None:
        offsets = {pid: _record_offsets(files) for pid, files in files_by_pid.items()}
        pids = [pid for pid in offsets if offsets[pid]]
        under_way = phases_under_way(pids, lambda pid: read_current_phase(pid, offsets[pid]))
        for pid, found in under_way.items():
            if found.is_in_doubt:
                self._note(
                    f"The phase that PID {pid} was in is (unknown): its libraries disagree on it."
                )
                phase: int = ReservedPhase.PHASE_UNKNOWN
            elif found.name is not None:
                phase = self._names.id_for(found.name)
            elif pid == self._root_pid:
                phase = ReservedPhase.PHASE_START
            else:
                continue
            self._inject(pid, process_by_pid[pid], phase, start_ns)

    def inject_late(
        self, pid: int, process: int, files: Iterable[MarkedFile], parent_pid: int = 0
    ) -> None:
        """For a process that did not wait for its probes in these files.

        A child that has just been forked may still show its parent's phase as its own.
        """
        offsets = _record_offsets(files)
        found = read_current_phase(pid, offsets) if offsets else None
        if not found or found.name is None or found.is_inherited or found.is_in_doubt:
            return
        if not (parent_pid and found == read_current_phase(parent_pid, offsets)):
            self._inject(pid, process, self._names.id_for(found.name), time.monotonic_ns())

    def _inject(self, pid: int, process: int, phase: int, time_ns: int) -> None:
        self._ledger.inject_phase(Injection.INJECT_FOUND, process, phase, time_ns)
        if not any(mappings(pid)):  # it has exited, perhaps before there was a phase to end
            self._ledger.inject_phase(Injection.INJECT_END, process, 0, time_ns)
