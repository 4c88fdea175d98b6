"""The links that exist, and what they use up: descriptors, the table of markers, and files."""

import os
import threading
from collections import deque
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
from jtrace.collect.bpf.marker_sites import Site
from jtrace.collect.bpf.supply import Supply
from jtrace.collect.names import Note
from jtrace.ebpf.records import MAX_MARKER_KINDS
from jtrace.kernel import open_files
from jtrace.kernel.file_places import FilePlace
from jtrace.kernel.path_handles import Handle
from jtrace.kernel.processes import has_memory, live_thread

_MAX_DESCRIPTORS = 32_768
_DESCRIPTORS_FOR_OTHERS = 32
# To remove one process's probe, the kernel asks every link about every process that has the file.
# No process on the machine can fork meanwhile. A step takes some nanoseconds.
_MAX_REMOVAL_STEPS = 64 << 20
_MAX_SHARED_REMOVAL_STEPS = 4 << 20
_MAX_CLOSING = 256
_NO_ROOM_NOTE = (
    "Markers in some processes are not followed, as probes take too many descriptors. If it is "
    f"below {_MAX_DESCRIPTORS:,}, {open_files.REMEDY}."
)


class _LinkedFile:
    """What all links to one version of a file share."""

    def __init__(
        self, marked: MarkedFile, handle: Handle, numbers: MarkerNumbers, user: int
    ) -> None:
        self.marked = marked
        self.handle = handle
        self.numbers = numbers
        self.user = user
        """Whose share of the supplies it takes."""
        self.groups = 0
        """How many `Links` use it, those that are closing included."""
        self.open_groups = 0


class Links:
    """One process's links to a group of sites in one file."""

    def __init__(self, pid: int, user: int, file: _LinkedFile, sites: Sequence[Site]) -> None:
        self.pid = self.thread = pid
        self.user = user
        self.file = file
        self.sites = sites
        self.of_process: list[Closer] = []
        self.of_thread: list[Closer] = []


class LinkTable:
    """Opens links within limits, and closes them in the background. For one thread."""

    def __init__(self, linker: MarkerLinker, note: Note, *, is_shared: bool) -> None:
        """With `is_shared`, the processes are those of users who must not crowd out each other."""
        self._linker = linker
        self._note = note
        descriptors = min(_MAX_DESCRIPTORS, open_files.room() - _DESCRIPTORS_FOR_OTHERS)
        self._descriptors = Supply(descriptors, is_shared=is_shared)
        self._numbers = Supply(MAX_MARKER_KINDS, is_shared=is_shared)
        self._max_removal_steps = _MAX_SHARED_REMOVAL_STEPS if is_shared else _MAX_REMOVAL_STEPS
        self._files: dict[tuple[FileId, int], _LinkedFile] = {}
        self._open: set[Links] = set()
        self._closing: dict[Links, threading.Thread] = {}
        self._closed: deque[Links] = deque()
        """Those of `_closing` whose threads have finished."""

    @property
    def is_closing(self) -> bool:
        """Whether `tidy` will soon have work."""
        return bool(self._closing) or any(not file.groups for file in self._files.values())

    def at_hand(self, marked: MarkedFile) -> MappedFile | None:
        """A file that has links, by a way that needs no process. Good until the next `tidy`."""
        if not (file := self._files.get((marked.id, marked.version))):
            return None
        return MappedFile(
            marked, FilePlace("/proc/self", os.fsencode(marked.path), file.handle.path)
        )

    def take_descriptors(self, user: int, count: int) -> bool:
        """Returns whether there was room. If not, there is a note."""
        if self._descriptors.take(user, count):
            return True
        self.wait_for_closing(lambda _: True)
        self._release_descriptors()
        if not (has_room := self._descriptors.take(user, count)):
            self._note(_NO_ROOM_NOTE)
        return has_room

    def give_back_descriptors(self, user: int, count: int) -> None:
        self._descriptors.give_back(user, count)

    def open(self, pid: int, user: int, mapped: MappedFile, sites: Sequence[Site]) -> Links | None:
        """None if the process has gone, or with a note that says why."""
        self._make_way(pid, mapped.file)
        descriptors = self._linker.descriptors_for(sites)
        if self._is_crowded(mapped.file, sites) or not self.take_descriptors(user, descriptors):
            return None
        if not (file := self._linked_file(user, mapped)):
            self._descriptors.give_back(user, descriptors)
            return None
        links = Links(pid, user, file, sites)
        self._open.add(links)
        file.groups += 1
        file.open_groups += 1
        try:
            path = file.handle.path
            links.of_process += self._linker.link_process(path, sites, file.numbers, pid)
            self._link_thread(links, live_thread(pid))
        except OSError as error:
            # Some of a file's markers would give wrong phases, which is worse than none.
            self.start_closing(links)
            self._note_refusal(mapped.file, error)
            return None
        return links

    def _link_thread(self, links: Links, thread: int) -> None:
        file, links.thread = links.file, thread
        links.of_thread += self._linker.link_thread(
            file.handle.path, links.sites, file.numbers, links.pid, thread
        )

    def follow_live_thread(self, links: Links) -> None:
        """Moves the links to another thread of their process, if theirs has ended."""
        if links not in self._open or has_memory(links.thread):
            return
        if (thread := live_thread(links.pid)) == links.pid:
            return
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

    def remove_inherited(self, pid: int, marked: MarkedFile, site: Site) -> None:
        """Takes a trap out of a process that has no link to it, by closing one that is brief."""
        if file := self._files.get((marked.id, marked.version)):
            link = file.handle.path, [site], file.numbers, pid
            closers: list[Closer] = []
            with suppress(OSError):
                closers += self._linker.link_process(*link)
                closers += self._linker.link_thread(*link, pid)
            close_together(closers)

    def _note_refusal(self, file: MarkedFile, error: OSError) -> None:
        if not isinstance(error, ProcessLookupError):
            is_denied = isinstance(error, PermissionError)
            remedy = " Probes need root or CAP_SYS_ADMIN." if is_denied else ""
            self._note(f"Markers in {file.path} are not followed: {error.strerror}.{remedy}")

    def _is_crowded(self, marked: MarkedFile, sites: Sequence[Site]) -> bool:
        file = self._files.get((marked.id, marked.version))
        if is_crowded := bool(file and file.open_groups**2 * len(sites) > self._max_removal_steps):
            self._note(
                f"Markers in {marked.path} are not followed in every process: so many run it that "
                "their probes would slow the machine. Trace fewer of them, with --pid."
            )
        return is_crowded

    def _linked_file(self, user: int, mapped: MappedFile) -> _LinkedFile | None:
        marked = mapped.file
        if (key := (marked.id, marked.version)) in self._files:
            return self._files[key]
        handle = mapped.place.reach(marked.id.inode, for_long=True)
        if not (handle and self.take_descriptors(user, 1)):
            return None
        if not self._numbers.take(user, len({site.marker for site in marked.sites})):
            self._descriptors.give_back(user, 1)
            self._note(
                f"Markers in {marked.path} are not followed: too many files with markers are "
                "running at once."
            )
            return None
        numbers = self._linker.number_markers(marked.sites)
        self._files[key] = _LinkedFile(marked, handle, numbers, user)
        return self._files[key]

    def _make_way(self, pid: int, file: MarkedFile) -> None:
        """Waits for the links that must be gone before this process gets probes in this file."""

        def is_outdated(links: Links) -> bool:
            # The kernel would go on using the instructions that it copied from the old code.
            return links.file.marked.id == file.id and links.file.marked.version != file.version

        def is_in_the_way(links: Links) -> bool:
            if links.file.marked.id == file.id:
                return links.pid == pid or is_outdated(links)
            # Else a loop that builds and deletes programs could fill its disk.
            return not links.file.open_groups and links.file.handle.is_deleted()

        if any(id_ == file.id and version != file.version for id_, version in self._files):
            for links in list(filter(is_outdated, self._open)):
                self.start_closing(links)
        self.wait_for_closing(is_in_the_way)
        self._release_descriptors()
        self._release_files(
            lambda unused: unused.marked.id != file.id and unused.handle.is_deleted()
        )

    def start_closing(self, links: Links) -> None:
        """A second call does nothing."""
        if links not in self._open:
            return
        self._open.remove(links)
        links.file.open_groups -= 1
        if len(self._closing) >= _MAX_CLOSING:
            oldest = next(iter(self._closing))
            self.wait_for_closing(lambda each: each is oldest)
            self._release_descriptors()
        thread = threading.Thread(target=self._close_now, args=(links,), name="jtrace-unlink")
        start_or_run(thread)
        self._closing[links] = thread

    def _close_now(self, links: Links) -> None:
        _close([links])
        self._closed.append(links)

    def wait_for_closing(self, is_chosen: Callable[[Links], bool]) -> None:
        for links, thread in self._closing.items():
            if is_chosen(links) and thread.is_alive():
                thread.join()

    def tidy(self) -> None:
        """Lets go of what the links that have closed were using."""
        self._release_descriptors()
        self._release_files(lambda _: True)

    def _release_descriptors(self) -> None:
        while self._closed:
            links = self._closed.popleft()
            del self._closing[links]
            self._descriptors.give_back(links.user, self._linker.descriptors_for(links.sites))
            links.file.groups -= 1

    def _release_files(self, is_chosen: Callable[[_LinkedFile], bool]) -> None:
        for file in [file for file in self._files.values() if not file.groups and is_chosen(file)]:
            del self._files[file.marked.id, file.marked.version]
            self._linker.free_markers(file.numbers)
            self._numbers.give_back(file.user, len(file.numbers))
            self._descriptors.give_back(file.user, 1)

    def close(self) -> None:
        _close(self._open)
        self.wait_for_closing(lambda _: True)
        for held in (self._open, self._closing, self._closed, self._files):
            held.clear()


def _close(groups: Iterable[Links]) -> None:
    close_together([close for each in groups for close in (*each.of_thread, *each.of_process)])
