"""The probes of each process.

A probe belongs to one process, and lasts while that process has the file mapped. Other processes
never get its traps. So they pay nothing, and the file can be overwritten and run again at once.
"""

import os
import select
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from jtrace.collect.bpf.marked_files import FileId, MappedFile, MarkedFile
from jtrace.collect.bpf.marker_links import (
    Closer,
    MarkerLinker,
    MarkerNumbers,
    close_together,
    start_or_run,
)
from jtrace.collect.bpf.marker_sites import Site, gate_site
from jtrace.collect.bpf.supply import Supply
from jtrace.collect.names import Note
from jtrace.ebpf.records import MAX_MARKER_KINDS
from jtrace.kernel import open_files
from jtrace.kernel.file_places import FilePlace
from jtrace.kernel.path_handles import Handle
from jtrace.kernel.processes import has_memory, live_thread, mappings, owner_of
from jtrace.kernel.syscalls import pidfd_open

EVERY_PROCESS = 0
_MAX_DESCRIPTORS = 32_768
_DESCRIPTORS_FOR_OTHERS = 32
# To remove one process's probe, the kernel asks every link about every process that has the file.
# No process on the machine can fork meanwhile. A step takes some nanoseconds.
_MAX_REMOVAL_STEPS = 64 << 20
_MAX_SHARED_REMOVAL_STEPS = 4 << 20
_MAX_CLOSING = 64
_NO_ROOM_NOTE = (
    "Markers in some processes are not followed, as probes take too many "
    f"descriptors. If it is below {_MAX_DESCRIPTORS:,}, {open_files.REMEDY}."
)


class _ProbedFile:
    """What the processes that have probes in one file share."""

    def __init__(
        self, marked: MarkedFile, handle: Handle, numbers: MarkerNumbers, user: int
    ) -> None:
        self.marked = marked
        self.handle = handle
        self.numbers = numbers
        self.user = user
        """Whose share of the table of markers it takes."""
        self.groups = 0
        """How many `_Links` use it."""

    def as_mapped(self) -> MappedFile:
        place = FilePlace("/proc/self", os.fsencode(self.marked.path), self.handle.path)
        return MappedFile(self.marked, place)


class _Links:
    """One process's links to a group of sites in one file."""

    def __init__(
        self, pid: int, user: int, file: _ProbedFile, sites: Sequence[Site], descriptors: int
    ) -> None:
        self.pid = self.thread = pid
        self.user = user
        self.file = file
        self.sites = sites
        self.descriptors = descriptors
        self.of_process: list[Closer] = []
        self.of_thread: list[Closer] = []


class _Process:
    """A process that has marked files."""

    def __init__(self, pidfd: int, user: int) -> None:
        self.pidfd = pidfd
        self.user = user
        self.files: dict[FileId, MarkedFile] = {}
        """Also those whose probes were refused."""
        self.links: dict[tuple[FileId, bool], _Links] = {}
        """By file, and by whether they are those of zones on demand."""
        self.next_program: FileId | None = None
        """One that has probes, though the process has yet to execute it."""


class ProcessProbes:
    """Attaches and detaches probes as processes load files, unload them and end. For one thread."""

    def __init__(
        self, linker: MarkerLinker, note: Note, *, zones_on_demand: bool, is_shared: bool
    ) -> None:
        """With `is_shared`, the processes are those of users who must not crowd out each other."""
        self._linker = linker
        self._note = note
        self._zones_on_demand = zones_on_demand
        self._zones_pid: int | None = None
        self._processes: dict[int, _Process] = {}
        self._pid_by_pidfd: dict[int, int] = {}
        self._without_main_thread: set[int] = set()
        self._exits = select.epoll()
        self._files: dict[tuple[FileId, int], _ProbedFile] = {}
        descriptors = min(_MAX_DESCRIPTORS, open_files.room() - _DESCRIPTORS_FOR_OTHERS)
        self._descriptors = Supply(descriptors, is_shared=is_shared)
        self._numbers = Supply(MAX_MARKER_KINDS, is_shared=is_shared)
        self._max_removal_steps = _MAX_SHARED_REMOVAL_STEPS if is_shared else _MAX_REMOVAL_STEPS
        self._closing: list[tuple[_Links, threading.Thread]] = []

    def fileno(self) -> int:
        """Readable when a process with probes has ended. `ended_pids` tells which."""
        return self._exits.fileno()

    @property
    def needs_polling(self) -> bool:
        """Whether `tidy` or `follow_other_threads` will have work that nothing announces."""
        return bool(self._closing or self._without_main_thread)

    def files_of(self, pid: int) -> list[MarkedFile]:
        return list(self._processes[pid].files.values()) if pid in self._processes else []

    @property
    def is_empty(self) -> bool:
        return not self._processes

    def follow_other_threads(self) -> None:
        """Moves the probes that hang on a thread that has ended, other than a main one."""
        for pid in self._without_main_thread:
            self._follow_live_thread(pid, self._processes[pid])

    def is_loaded(self, pid: int, file: MarkedFile) -> bool:
        """False while the loader may still be mapping the pages of the file's semaphores."""
        if not file.has_fragile_semaphores or file in self.files_of(pid):
            return True
        data = [m for m in mappings(pid) if m.inode == file.id.inode and m.is_writable]
        semaphores = {site.semaphore_offset for site in file.sites} - {0}
        return all(sum(bool(m.address_of(offset)) for m in data) == 1 for offset in semaphores)

    def update(self, pid: int, mapped: Iterable[MappedFile]) -> list[MarkedFile]:
        """Gives the process probes in exactly these files. Returns those that are new to it."""
        wanted = {each.file.id: each for each in mapped}
        process = self._processes.get(pid)
        if process:
            versions = {file.id: file.version for file, _ in wanted.values()}
            kept = {
                id_: file
                for id_, file in process.files.items()
                if id_ == process.next_program or versions.get(id_) == file.version
            }
            process.files = kept
            self._unlink(process, lambda links: links.file.marked.id not in kept)
        if not (wanted or (process and process.files)):
            self.drop(pid)
            return []
        return self._add_files(pid, list(wanted.values()))

    def inherit(self, pid: int, files: Sequence[MarkedFile]) -> bool:
        """Gives a new child probes in its parent's files. False if one is no longer at hand."""
        probed = [self._files.get((file.id, file.version)) for file in files]
        if all(probed):  # the list keeps their handles open
            self._add_files(pid, [file.as_mapped() for file in probed if file])
        return all(probed)

    def prepare_exec(self, pid: int, program: MappedFile) -> None:
        """Gives a process probes in the program that it is about to become."""
        if not program.file.has_fragile_semaphores:
            self._add_files(pid, [program])
            if process := self._processes.get(pid):
                process.next_program = program.file.id

    def follow_exec(self, pid: int) -> None:
        """Unprepared, even the same file needs new links: theirs may be a thread that has ended."""
        if (process := self._processes.get(pid)) and process.next_program:
            process.next_program = None
        else:
            self.drop(pid)

    def _add_files(self, pid: int, wanted: Sequence[MappedFile]) -> list[MarkedFile]:
        if not (process := self._processes.get(pid) or self._add_process(pid)):
            self._remove_inherited_gates(pid, wanted)
            return []
        new = [each for each in wanted if each.file.id not in process.files]
        process.files.update((each.file.id, each.file) for each in new)
        self._follow_live_thread(pid, process)
        for each in new:
            self._link(pid, process, each, on_demand=False)
        refused = [each for each in new if (each.file.id, False) not in process.links]
        self._remove_inherited_gates(pid, refused)
        if self._zones_pid in (pid, EVERY_PROCESS):
            for each in wanted:
                self._link(pid, process, each, on_demand=True)
        return [each.file for each in new]

    def _remove_inherited_gates(self, pid: int, refused: Iterable[MappedFile]) -> None:
        """Else its children would wait in vain. Closing a link removes the trap that it shares."""
        for each in refused:
            file, gate = self._files.get((each.file.id, each.file.version)), each.file.gate
            if file and gate:
                link = file.handle.path, [gate_site(gate.no_op_offset)], file.numbers, pid
                closers: list[Closer] = []
                with suppress(OSError):
                    closers += self._linker.link_process(*link)
                    closers += self._linker.link_thread(*link, pid)
                close_together(closers)

    def demand_zones(self, pid: int | None) -> set[int]:
        """Of one process, of EVERY_PROCESS, or of none. Returns the PIDs that need `update`."""
        self._zones_pid = pid
        wanted = {each for each in self._processes if pid in (each, EVERY_PROCESS)}
        for each in self._processes.keys() - wanted:
            links = self._processes[each].links
            for key in [(file, on_demand) for file, on_demand in links if on_demand]:
                self._start_closing(links.pop(key))
        return wanted

    def drop(self, pid: int) -> None:
        if process := self._processes.pop(pid, None):
            self._unlink(process, lambda _: True)
            self._without_main_thread.discard(pid)
            self._exits.unregister(process.pidfd)
            del self._pid_by_pidfd[process.pidfd]
            os.close(process.pidfd)
            self._descriptors.give_back(process.user, 1)

    def wait_for_removal(self, pid: int) -> None:
        """Returns once the process has no probes left in files that it has unloaded."""
        self._wait_for_closing(lambda links: links.pid == pid)

    def ended_pids(self) -> list[int]:
        """Those that have ended, and are yet to be dropped."""
        return [self._pid_by_pidfd[pidfd] for pidfd, _ in self._exits.poll(0)]

    def tidy(self) -> None:
        """Lets go of what the links that have closed were using."""
        closing, self._closing = self._closing, []
        for links, thread in closing:
            if thread.is_alive():
                self._closing.append((links, thread))
            else:
                self._release(links)

    def _add_process(self, pid: int) -> _Process | None:
        user = owner_of(pid)
        if user is None or not self._take_descriptors(user, 1):
            return None
        try:
            process = _Process(pidfd_open(pid), user)
        except OSError:  # it has gone
            self._descriptors.give_back(user, 1)
            return None
        self._processes[pid] = process
        self._pid_by_pidfd[process.pidfd] = pid
        self._exits.register(process.pidfd, select.EPOLLIN)
        return process

    def _sites(self, file: MarkedFile, *, on_demand: bool) -> list[Site]:
        sites = [
            site
            for site in file.sites
            if on_demand == (self._zones_on_demand and not site.is_for_phases)
        ]
        return [*sites, gate_site(file.gate.no_op_offset)] if file.gate and not on_demand else sites

    def _link(self, pid: int, process: _Process, mapped: MappedFile, *, on_demand: bool) -> None:
        key, marked = (mapped.file.id, on_demand), mapped.file
        if key in process.links or not (sites := self._sites(marked, on_demand=on_demand)):
            return
        self._make_way(pid, marked)
        descriptors = self._linker.descriptors_for(sites)
        if self._is_crowded(marked, sites) or not self._take_descriptors(process.user, descriptors):
            return
        if not (file := self._probed_file(process.user, mapped)):
            self._descriptors.give_back(process.user, descriptors)
            return
        links = process.links[key] = _Links(pid, process.user, file, sites, descriptors)
        file.groups += 1
        try:
            links.of_process += self._linker.link_process(
                file.handle.path, sites, file.numbers, pid
            )
            self._link_thread(links, live_thread(pid))
        except OSError as error:
            # Some of a file's markers would give wrong phases, which is worse than none.
            self._start_closing(process.links.pop(key))
            self._note_refusal(mapped.file, error)

    def _link_thread(self, links: _Links, thread: int) -> None:
        file, links.thread = links.file, thread
        if thread != links.pid:
            self._without_main_thread.add(links.pid)
        links.of_thread += self._linker.link_thread(
            file.handle.path, links.sites, file.numbers, links.pid, thread
        )

    def _follow_live_thread(self, pid: int, process: _Process) -> None:
        for links in process.links.values():
            if has_memory(links.thread) or (thread := live_thread(pid)) == pid:
                continue
            dead, links.of_thread = links.of_thread, []
            try:
                self._link_thread(links, thread)
            except OSError as error:
                self._note_refusal(links.file.marked, error)
            close_together(dead)
            if not self._linker.features.multi_uprobes:
                self._note(
                    f"Markers in {links.file.marked.path} may be missing for 100 ms after a thread "
                    "ended: before Linux 6.10, a process's probes end with one of its threads."
                )

    def _note_refusal(self, file: MarkedFile, error: OSError) -> None:
        if not isinstance(error, ProcessLookupError):
            is_denied = isinstance(error, PermissionError)
            remedy = " Probes need root or CAP_SYS_ADMIN." if is_denied else ""
            self._note(f"Markers in {file.path} are not followed: {error.strerror}.{remedy}")

    def _is_crowded(self, marked: MarkedFile, sites: Sequence[Site]) -> bool:
        file = self._files.get((marked.id, marked.version))
        if is_crowded := bool(file and file.groups**2 * len(sites) > self._max_removal_steps):
            self._note(
                f"Markers in {marked.path} are not followed in every process: so many run it that "
                "their probes would slow the machine. Trace fewer of them, with --pid."
            )
        return is_crowded

    def _take_descriptors(self, user: int, count: int) -> bool:
        if self._descriptors.take(user, count):
            return True
        self._wait_for_closing(lambda _: True)
        if not (has_room := self._descriptors.take(user, count)):
            self._note(_NO_ROOM_NOTE)
        return has_room

    def _probed_file(self, user: int, mapped: MappedFile) -> _ProbedFile | None:
        marked = mapped.file
        if (key := (marked.id, marked.version)) in self._files:
            return self._files[key]
        sites = [*self._sites(marked, on_demand=False), *self._sites(marked, on_demand=True)]
        handle = mapped.place.reach(marked.id.inode, for_long=True)
        if not (handle and self._take_descriptors(user, 1)):
            return None
        if not self._numbers.take(user, len({site.marker for site in sites})):
            self._descriptors.give_back(user, 1)
            self._note(
                f"Markers in {marked.path} are not followed: too many files with markers are "
                "running at once."
            )
            return None
        self._files[key] = _ProbedFile(marked, handle, self._linker.number_markers(sites), user)
        return self._files[key]

    def _make_way(self, pid: int, file: MarkedFile) -> None:
        """Waits for the links that must be gone before this process gets probes in this file."""

        def is_outdated(links: _Links) -> bool:
            # The kernel would go on using the instructions that it copied from the old code.
            return links.file.marked.id == file.id and links.file.marked.version != file.version

        def is_in_the_way(links: _Links) -> bool:
            if links.file.marked.id == file.id:
                return links.pid == pid or is_outdated(links)
            # Else a loop that builds and deletes programs could fill its disk.
            return closing[links.file] == links.file.groups and links.file.handle.is_deleted()

        if any(id_ == file.id and version != file.version for id_, version in self._files):
            for process in self._processes.values():
                self._unlink(process, is_outdated)
        closing = Counter(links.file for links, _ in self._closing)
        self._wait_for_closing(is_in_the_way)

    def _unlink(self, process: _Process, is_chosen: Callable[[_Links], bool]) -> None:
        for key in [key for key, links in process.links.items() if is_chosen(links)]:
            self._start_closing(process.links.pop(key))

    def _start_closing(self, links: _Links) -> None:
        closers = [*links.of_thread, *links.of_process]
        thread = threading.Thread(target=close_together, args=(closers,), name="jtrace-unlink")
        if len(self._closing) >= _MAX_CLOSING:
            oldest, _ = self._closing[0]
            self._wait_for_closing(lambda each: each is oldest)
        start_or_run(thread)
        self._closing.append((links, thread))

    def _wait_for_closing(self, is_chosen: Callable[[_Links], bool]) -> None:
        for links, thread in self._closing:
            if thread.is_alive() and is_chosen(links):
                thread.join()
        self.tidy()

    def _release(self, links: _Links) -> None:
        self._descriptors.give_back(links.user, links.descriptors)
        file = links.file
        file.groups -= 1
        if not file.groups:
            del self._files[file.marked.id, file.marked.version]
            self._linker.free_markers(file.numbers)
            self._numbers.give_back(file.user, len(file.numbers))
            self._descriptors.give_back(file.user, 1)

    def close(self) -> None:
        groups = [links for each in self._processes.values() for links in each.links.values()]
        close_together([close for each in groups for close in (*each.of_thread, *each.of_process)])
        self._wait_for_closing(lambda _: True)
        self._files.clear()
        self._processes.clear()
        for pidfd in self._pid_by_pidfd:
            os.close(pidfd)
        self._exits.close()
