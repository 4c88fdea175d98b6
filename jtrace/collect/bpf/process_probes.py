"""The probes of each process.

A probe belongs to one process, and lasts while that process has the file mapped. Other processes
never get its traps. So they pay nothing, and the file can be overwritten and run again at once.
"""

import os
import select
from collections.abc import Callable, Iterable, Sequence

from jtrace.collect.bpf.link_table import Links, LinkTable
from jtrace.collect.bpf.marked_files import FileId, MappedFile, MarkedFile
from jtrace.collect.bpf.marker_sites import gate_site
from jtrace.kernel.processes import mappings, owner_of
from jtrace.kernel.syscalls import pidfd_open

EVERY_PROCESS = 0


class _Process:
    """A process that has marked files."""

    def __init__(self, pidfd: int, user: int) -> None:
        self.pidfd = pidfd
        self.user = user
        self.files: dict[FileId, MarkedFile] = {}
        """Also those whose probes were refused."""
        self.links: dict[tuple[FileId, bool], Links] = {}
        """By file, and by whether they are those of zones on demand."""
        self.next_program: FileId | None = None
        """One that has probes, though the process has yet to execute it."""


class ProcessProbes:
    """Attaches and detaches probes as processes load files, unload them and end. For one thread."""

    def __init__(self, table: LinkTable, *, zones_on_demand: bool) -> None:
        self._table = table
        self._zones_on_demand = zones_on_demand
        self._zones_pid: int | None = None
        self._processes: dict[int, _Process] = {}
        self._pid_by_pidfd: dict[int, int] = {}
        self._without_main_thread: set[int] = set()
        self._exits = select.epoll()

    def fileno(self) -> int:
        """Readable when a process with probes has ended. `ended_pids` tells which."""
        return self._exits.fileno()

    @property
    def is_empty(self) -> bool:
        return not self._processes

    @property
    def needs_polling(self) -> bool:
        """Whether `tidy` will have work that nothing announces."""
        return self._table.is_closing or bool(self._without_main_thread)

    def files_of(self, pid: int) -> list[MarkedFile]:
        return list(self._processes[pid].files.values()) if pid in self._processes else []

    def ended_pids(self) -> list[int]:
        """Those that have ended, and are yet to be dropped."""
        return [self._pid_by_pidfd[pidfd] for pidfd, _ in self._exits.poll(0)]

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
        if process := self._processes.get(pid):
            versions = {file.id: file.version for file, _ in wanted.values()}
            kept = process.files = {
                id_: file
                for id_, file in process.files.items()
                if id_ == process.next_program or versions.get(id_) == file.version
            }
            self._unlink(process, lambda file, _: file not in kept)
        if not (wanted or self.files_of(pid)):
            self.drop(pid)
            return []
        return self._add_files(pid, list(wanted.values()))

    def inherit(self, pid: int, files: Sequence[MarkedFile]) -> bool:
        """Gives a new child probes in its parent's files. False if one is no longer at hand."""
        at_hand = [mapped for file in files if (mapped := self._table.at_hand(file))]
        if has_all := len(at_hand) == len(files):
            self._add_files(pid, at_hand)
        return has_all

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

    def demand_zones(self, pid: int | None) -> set[int]:
        """Of one process, of EVERY_PROCESS, or of none. Returns the PIDs that need `update`."""
        self._zones_pid = pid
        wanted = {each for each in self._processes if pid in (each, EVERY_PROCESS)}
        for each in self._processes.keys() - wanted:
            self._unlink(self._processes[each], lambda _, on_demand: on_demand)
        return wanted

    def drop(self, pid: int) -> None:
        if process := self._processes.pop(pid, None):
            self._unlink(process, lambda *_: True)
            self._without_main_thread.discard(pid)
            self._exits.unregister(process.pidfd)
            del self._pid_by_pidfd[process.pidfd]
            os.close(process.pidfd)
            self._table.give_back_descriptors(process.user, 1)

    def wait_for_removal(self, pid: int) -> None:
        """Returns once the process has no probes left in files that it has unloaded."""
        self._table.wait_for_closing(lambda links: links.pid == pid)

    def tidy(self) -> None:
        """Frees what closed links used, and moves links off the threads that have ended."""
        self._table.tidy()
        for pid in self._without_main_thread:
            for links in self._processes[pid].links.values():
                self._table.follow_live_thread(links)

    def _add_process(self, pid: int) -> _Process | None:
        user = owner_of(pid)
        if user is None or not self._table.take_descriptors(user, 1):
            return None
        try:
            process = _Process(pidfd_open(pid), user)
        except OSError:  # it has gone
            self._table.give_back_descriptors(user, 1)
            return None
        self._processes[pid] = process
        self._pid_by_pidfd[process.pidfd] = pid
        self._exits.register(process.pidfd, select.EPOLLIN)
        return process

    def _add_files(self, pid: int, wanted: Sequence[MappedFile]) -> list[MarkedFile]:
        if not (process := self._processes.get(pid) or self._add_process(pid)):
            self._remove_inherited_gates(pid, wanted)
            return []
        new = [each for each in wanted if each.file.id not in process.files]
        process.files.update((each.file.id, each.file) for each in new)
        for links in process.links.values():
            self._table.follow_live_thread(links)
        for each in new:
            self._link(pid, process, each, on_demand=False)
        self._remove_inherited_gates(
            pid, [e for e in new if (e.file.id, False) not in process.links]
        )
        for each in wanted if self._zones_pid in (pid, EVERY_PROCESS) else ():
            self._link(pid, process, each, on_demand=True)
        if any(links.thread != pid for links in process.links.values()):
            self._without_main_thread.add(pid)
        return [each.file for each in new]

    def _link(self, pid: int, process: _Process, mapped: MappedFile, *, on_demand: bool) -> None:
        if (key := (mapped.file.id, on_demand)) in process.links:
            return
        sites = [
            site
            for site in mapped.file.sites
            if on_demand == (self._zones_on_demand and not site.is_for_phases)
        ]
        if sites and (links := self._table.open(pid, process.user, mapped, sites)):
            process.links[key] = links

    def _remove_inherited_gates(self, pid: int, refused: Iterable[MappedFile]) -> None:
        """Else the children of a process that has no probes would wait in vain."""
        for file, _ in refused:
            if file.gate:
                self._table.remove_inherited(pid, file, gate_site(file.gate.no_op_offset))

    def _unlink(self, process: _Process, is_chosen: Callable[[FileId, bool], bool]) -> None:
        for key in [key for key in process.links if is_chosen(*key)]:
            self._table.start_closing(process.links.pop(key))

    def close(self) -> None:
        self._processes.clear()
        self._table.close()
        for pidfd in self._pid_by_pidfd:
            os.close(pidfd)
        self._exits.close()
