"""Keeping the probes of the target's processes in step with the code that they have."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from jtrace.collect.bpf.current_phases import PhasesUnderWay
from jtrace.collect.bpf.fork_gate import SURE_WAIT_NS, GateLane
from jtrace.collect.bpf.late_markers import LateMarkers, LoadedFiles
from jtrace.collect.bpf.marked_files import MappedFile, MarkedFile, MarkedFiles
from jtrace.collect.bpf.process_probes import ProcessProbes
from jtrace.ebpf.records import CodeEvent, EventKind
from jtrace.kernel.file_places import FilePlace
from jtrace.kernel.libbpf import RingBuffer
from jtrace.kernel.processes import CodeFile, has_memory, process_folder
from jtrace.target.hold import HoldReason, HoldRequest

# By then a loader has finished, unless the file is laid out so that it never seems to.
_MAX_LOOKS_AT_LOADING = 10


class _Child(NamedTuple):
    """A new process, and the marked files that it has from its parent."""

    birth: CodeEvent
    files: list[MarkedFile]


class MarkerFinder:
    """Acts on the kernel's news of forks, execs and new code. For one thread."""

    def __init__(
        self,
        events: RingBuffer,
        files: MarkedFiles,
        probes: ProcessProbes,
        late: LateMarkers,
        phases: PhasesUnderWay,
        lane: GateLane | None,
    ) -> None:
        self._events, self._files, self._probes = events, files, probes
        self._late, self._phases, self._lane = late, phases, lane
        self.loaded = LoadedFiles(files, self._note_loading)
        self._changed: dict[int, int] = {}
        """The ledger's id of each process that is due for a look, by PID."""
        self._looks_at_loading: dict[int, int] = {}
        self._quiet_since_ns = time.monotonic_ns()

    @property
    def has_work(self) -> bool:
        """Whether `look_at_changes` is due."""
        return bool(self._changed)

    def probe_command(self, pid: int, program: str, libraries: Sequence[str]) -> None:
        """Gives probes to a command that has yet to start, for it may be one that cannot be held.

        The libraries are only read, so that an unsafe zone is refused in time.
        """
        self.loaded.add_member(pid)
        for path in libraries:
            self._own_file(path)
        if mapped := self._own_file(program):
            self._probes.prepare_exec(pid, mapped)

    def _own_file(self, path: str) -> MappedFile | None:
        place = FilePlace("/proc/self", os.fsencode(os.path.realpath(path)))
        status = place.status()
        return status and self._files.at(place, status)

    def probe_first_processes(self, start_ns: int) -> None:
        """For those that were in the target when the trace began."""
        self.take_news()
        first, self._changed = self._changed, {}
        unmarked: set[CodeFile] = set()
        files = {pid: self._look_at(pid, unmarked, is_loaded=True) for pid in first}
        self._phases.inject_at_start(first, files, start_ns)

    def take_news(self) -> None:
        """Deals at once with what a process may be waiting for, and leaves the rest for later."""
        # In this order, all that a process did before its end is among the news.
        ended = self._probes.ended_pids()
        changes = self.loaded.take_changes()
        quiet_since_ns, self._quiet_since_ns = self._quiet_since_ns, time.monotonic_ns()
        events = [CodeEvent.from_buffer_copy(record) for record in self._events.take()]
        children: dict[int, _Child] = {}
        for event in events:
            self._take_event(event, children)
        self.loaded.follow(changes)
        for pid in ended:
            self._probes.drop(pid)
        self._probes.tidy()
        executed = {event.pid for event in events if event.kind == EventKind.EVENT_EXECUTED}
        for pid, child in children.items():
            self._follow_fork(child, quiet_since_ns, has_executed=pid in executed)
        # Last, since only the closing of a child's own links removes the traps that it inherited.
        for pid in (event.pid for event in events if event.kind == EventKind.EVENT_LEFT):
            self._probes.drop(pid)
            self._late.clear(pid, children[pid].files if pid in children else ())

    def _take_event(self, event: CodeEvent, children: dict[int, _Child]) -> None:
        """`children` gathers the new processes that have marked files."""
        pid, parent = event.pid, event.parent_pid
        self.loaded.add_member(pid)
        if event.kind == EventKind.EVENT_LEFT:
            self._changed.pop(pid, None)
            self.loaded.remove_member(pid)
        elif event.kind != EventKind.EVENT_FORKED:
            if event.kind == EventKind.EVENT_EXECUTED:
                self._probes.follow_exec(pid)
            self._changed[pid] = event.process
        else:
            files = children[parent].files if parent in children else self._probes.files_of(parent)
            if files:
                children[pid] = _Child(event, files)
            if parent in self._changed:  # so what it has is not all known
                self._changed[pid] = event.process

    def note_quiet(self) -> None:
        """Says that the ledger had no news until just now."""
        self._quiet_since_ns = time.monotonic_ns()

    def _note_loading(self, pid: int, file: MarkedFile) -> None:
        if all(known.id != file.id for known in self._probes.files_of(pid)):
            self._late.suspect(pid, [file])

    def _follow_fork(self, child: _Child, born_after_ns: int, *, has_executed: bool) -> None:
        birth, pid = child.birth, child.birth.pid
        self._late.suspect(pid, child.files)
        if not (has_executed or self._probes.inherit(pid, child.files)):
            self._late.suspect(pid, self._look_at(pid, set(), is_loaded=True))
        gates = {file.id.inode: file.gate for file in child.files if file.gate}
        waited = self._lane.open_gates(pid, gates) if self._lane and gates else {}
        # An exec wipes the gates. Had the child met a marker first, it would still be waiting.
        has_executed = has_executed or bool(gates and not waited and has_memory(pid))
        if has_executed and time.monotonic_ns() - born_after_ns < SURE_WAIT_NS:
            waited = dict.fromkeys(gates, True)
        self._late.clear(pid, (file for file in child.files if waited.get(file.id.inode)))
        late = [file for file in child.files if not (has_executed or waited.get(file.id.inode))]
        self._phases.inject_late(pid, birth.process, late, birth.parent_pid)

    def look_at_changes(self) -> None:
        changed, self._changed = self._changed, {}
        unmarked: set[CodeFile] = set()
        earlier_looks, self._looks_at_loading = self._looks_at_loading, {}
        for pid, process in changed.items():
            looks = earlier_looks.get(pid, 0) + 1
            new = self._look_at(pid, unmarked, is_loaded=looks > _MAX_LOOKS_AT_LOADING)
            if pid in self._looks_at_loading:
                self._looks_at_loading[pid] = looks
                self._changed[pid] = process
            self._late.suspect(pid, new)
            self._phases.inject_late(pid, process, new)

    def serve(self, requests: Iterable[HoldRequest]) -> None:
        for request in requests:
            with closing(request), suppress(OSError):  # one bad file must not cost the others
                self._serve(request)

    def _serve(self, request: HoldRequest) -> None:
        pid, program = request.pid, self._held_file(request)
        self.take_news()
        new = []
        if request.reason == HoldReason.EXECUTING:
            if program:
                self._probes.prepare_exec(pid, program)
        elif request.reason != HoldReason.FORKED or not self._probes.files_of(pid):
            new = self._look_at(pid, set(), is_loaded=True)
        if request.reason == HoldReason.UNLOADED:
            self._probes.wait_for_removal(pid)
        files = self._probes.files_of(pid)
        if request.is_still_held():
            self._late.clear(pid, files)
            request.has_probes = bool(files)
        else:
            self._late.suspect(pid, new)

    def _held_file(self, request: HoldRequest) -> MappedFile | None:
        """Read through the process's own descriptor, since on NFS root may be unable to open it."""
        if request.file_fd is None:
            return None
        link = f"/proc/self/fd/{request.file_fd}"
        place = FilePlace(process_folder(request.pid), os.fsencode(os.readlink(link)), link)
        file = self._files.of_descriptor(request.file_fd, place.path)
        return file and MappedFile(file, place)

    def demand_zones(self, pid: int | None) -> None:
        unmarked: set[CodeFile] = set()
        for each in self._probes.demand_zones(pid):
            self._late.suspect(each, self._look_at(each, unmarked, is_loaded=True))

    def _look_at(self, pid: int, unmarked: set[CodeFile], *, is_loaded: bool) -> list[MarkedFile]:
        """Returns the marked files that are new to the process."""
        mapped = list(self._files.of_process(pid, unmarked))
        ready = [each for each in mapped if is_loaded or self._probes.is_loaded(pid, each.file)]
        if len(ready) < len(mapped):
            self._looks_at_loading[pid] = 0
        if not (mapped or os.path.exists(f"/proc/{pid}")):
            self.loaded.remove_member(pid)
        return self._probes.update(pid, ready)
