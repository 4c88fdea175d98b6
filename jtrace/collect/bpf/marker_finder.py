"""Keeping the probes of the target's processes in step with the code that they have."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from jtrace.collect.bpf.current_phases import PhasesUnderWay
from jtrace.collect.bpf.fork_gate import SURE_WAIT_NS, open_gates
from jtrace.collect.bpf.late_markers import LateMarkers, LoadedFiles
from jtrace.collect.bpf.marked_files import MappedFile, MarkedFile, MarkedFiles
from jtrace.collect.bpf.process_probes import ProcessProbes
from jtrace.ebpf.records import CodeEvent, EventKind
from jtrace.kernel.file_places import FilePlace
from jtrace.kernel.libbpf import RingBuffer
from jtrace.kernel.processes import CodeFile
from jtrace.target.hold import HoldRequest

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
    ) -> None:
        self._events, self._files, self._probes = events, files, probes
        self._late, self._phases = late, phases
        self.loaded = LoadedFiles(files, self._note_loading)
        self._changed: dict[int, int] = {}
        """The ledger's id of each process that is due for a look, by PID."""
        self._looks_at_loading: dict[int, int] = {}
        self._waiting_command: int | None = None
        self._quiet_since_ns = time.monotonic_ns()

    @property
    def has_work(self) -> bool:
        """Whether `look_at_changes` is due."""
        return bool(self._changed)

    def probe_command(self, pid: int, program: str, libraries: Sequence[str]) -> None:
        """Gives probes to a command that has yet to start, for it may be one that cannot be held.

        The libraries are only read, so that an unsafe zone is refused in time.
        """
        self._waiting_command = pid
        self.loaded.add_member(pid)
        for path in libraries:
            self._own_file(path)
        mapped = self._own_file(program)
        if mapped and not mapped.file.has_fragile_semaphores:
            self._probes.update(pid, [mapped])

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
        children: dict[int, _Child] = {}
        for event in map(CodeEvent.from_buffer_copy, self._events.take()):
            self._take_event(event, children)
        self.loaded.follow(changes)
        for pid in ended:
            self._probes.drop(pid)
        self._probes.tidy()
        self._probes.follow_other_threads()
        for child in children.values():
            self._follow_fork(child, quiet_since_ns)

    def _take_event(self, event: CodeEvent, children: dict[int, _Child]) -> None:
        """`children` gathers the new processes that have marked files."""
        pid, parent = event.pid, event.parent_pid
        self.loaded.add_member(pid)
        if event.kind == EventKind.EVENT_LEFT:
            children.pop(pid, None)
            self._changed.pop(pid, None)
            self._probes.drop(pid)
            self.loaded.remove_member(pid)
        elif event.kind != EventKind.EVENT_FORKED:
            if event.kind == EventKind.EVENT_EXECUTED:
                self._forget_old_program(pid)
            self._changed[pid] = event.process
        elif (
            files := children[parent].files if parent in children else self._probes.files_of(parent)
        ):
            children[pid] = _Child(event, files)
        elif parent in self._changed:  # so what it has is not yet known
            self._changed[pid] = event.process

    def note_quiet(self) -> None:
        """Says that the ledger had no news until just now."""
        self._quiet_since_ns = time.monotonic_ns()

    def _forget_old_program(self, pid: int) -> None:
        if pid == self._waiting_command:
            self._waiting_command = None
        else:  # even if the file is the same: a link may hang on a thread that the exec has ended
            self._probes.drop(pid)

    def _note_loading(self, pid: int, file: MarkedFile) -> None:
        if all(known.id != file.id for known in self._probes.files_of(pid)):
            self._late.suspect(pid, [file])

    def _follow_fork(self, child: _Child, born_after_ns: int) -> None:
        birth, pid = child.birth, child.birth.pid
        new = self._look_at(pid, set(), is_loaded=True)
        self._late.suspect(pid, child.files + new)
        gated = [file for file in child.files if file.gate]
        if gated:
            open_gates(pid, ((file.id.inode, file.gate) for file in gated if file.gate))
        if time.monotonic_ns() - born_after_ns < SURE_WAIT_NS:
            self._late.clear(pid, gated)
            new = [file for file in new if file not in gated]
        self._phases.inject_late(pid, birth.process, new, birth.parent_pid)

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
                if (fd := request.file_fd) is not None:  # on NFS, root may be unable to open it
                    self._files.of_descriptor(fd, os.readlink(b"/proc/self/fd/%d" % fd))
                self.take_news()
                new = self._look_at(request.pid, set(), is_loaded=True)
                if request.file_fd is None:
                    self._probes.wait_for_removal(request.pid)
                files = self._probes.files_of(request.pid)
                if request.is_still_held():
                    self._late.clear(request.pid, files)
                    request.has_probes = bool(files)
                else:
                    self._late.suspect(request.pid, new)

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
