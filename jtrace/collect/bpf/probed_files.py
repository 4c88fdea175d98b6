"""Probes on the files that have markers.

A probe belongs to a file and an offset. If the file were overwritten in place, the kernel would
plant it in the middle of the new code. So each probed file is leased, and its probes come off
before a writer gets in.
"""

import os
import stat
import threading
from collections.abc import Callable, Sequence
from functools import partial

from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.marker_sites import find_sites
from jtrace.kernel import leases
from jtrace.kernel.bpf_syscall import ProbePoint, link_uprobes
from jtrace.model.text import decode_path
from jtrace.symbols.elf import ElfError, ElfFile

MAX_PROBED_FILES = 256
_MAX_REMEMBERED_FILES = 50_000
_CLOSING_THREADS = 32

FileId = tuple[int, int]
Closer = Callable[[], None]


def file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_ctime_ns


def _close_together(closers: list[Closer]) -> None:
    """Each link takes about 90 ms to close, nearly all of it waiting."""

    def close_some(first: int) -> None:
        for close in closers[first::_CLOSING_THREADS]:
            close()

    count = min(len(closers), _CLOSING_THREADS)
    threads = [threading.Thread(target=close_some, args=(first,)) for first in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    closers.clear()


class _ProbedFile:
    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)
        self.path = decode_path(os.readlink(f"/proc/self/fd/{fd}"))
        self.version = _version(os.fstat(fd))
        self.is_leased = leases.take_lease(self.fd)
        self.awaits_writer = False
        self.links: list[Closer] = []


class ProbedFiles:
    """For one thread, which must block and watch `leases.LEASE_SIGNAL`."""

    def __init__(self, ledger: Ledger, note: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._note = note
        self._probed: dict[FileId, _ProbedFile] = {}
        self._without_markers: dict[FileId, tuple[int, int]] = {}

    def is_known(self, status: os.stat_result) -> bool:
        if probed := self._probed.get(file_id(status)):
            return probed.is_leased or probed.version == _version(status)
        return self._without_markers.get(file_id(status)) == _version(status)

    def probe(self, fd: int) -> str | None:
        """Returns the file's path if it has markers, and they were not live before."""
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode) or self.is_known(status):
            return None
        if file_id(status) in self._probed:
            self._release(file_id(status))
        try:
            sites, faults = find_sites(ElfFile(fd))
        except ElfError:
            sites, faults = [], []
        if not (sites or faults) or not self._make_room():
            if len(self._without_markers) >= _MAX_REMEMBERED_FILES:
                self._without_markers.clear()
            self._without_markers[file_id(status)] = _version(status)
            return None
        file = self._probed[file_id(status)] = _ProbedFile(fd)
        for fault in faults:
            self._note(f"Markers in {file.path}: {fault}.")
        return file.path if sites and self._attach(file, sites) else None

    def _attach(self, file: _ProbedFile, sites: Sequence[ProbePoint]) -> bool:
        path = f"/proc/self/fd/{file.fd}"
        try:
            for program in self._ledger.marker_programs:
                if self._ledger.features.multi_uprobes:
                    file.links.append(partial(os.close, link_uprobes(program.fd, path, sites)))
                else:
                    file.links.extend(program.attach_uprobe(path, site).close for site in sites)
        except OSError as error:
            # Some of a file's markers would give wrong phases, which is worse than none.
            _close_together(file.links)
            remedy = (
                " Probes need root or CAP_SYS_ADMIN." if isinstance(error, PermissionError) else ""
            )
            self._note(f"Markers in {file.path} are not followed: {error.strerror}.{remedy}")
            return False
        return True

    def _make_room(self) -> bool:
        if len(self._probed) < MAX_PROBED_FILES:
            return True
        for key, file in self._probed.items():
            if not os.fstat(file.fd).st_nlink:
                self._note("Markers in some deleted files are no longer followed, to make room.")
                self._release(key)
                return True
        self._note(f"Markers are followed in {MAX_PROBED_FILES} files only; later ones are not.")
        return False

    def _release(self, key: FileId) -> None:
        file = self._probed.pop(key)
        _close_together(file.links)
        if file.is_leased:
            leases.drop_lease(file.fd)
        os.close(file.fd)

    def make_way_for_writers(self) -> None:
        for file in self._probed.values():
            if file.is_leased and leases.writer_is_waiting(file.fd):
                _close_together(file.links)
                leases.drop_lease(file.fd)
                file.is_leased, file.awaits_writer, file.version = False, True, (0, 0)
                self._note(f"Markers in {file.path} were off while it was open for writing.")

    def resume_after_writers(self) -> bool:
        """Probes the files whose writers have finished. Returns whether any are still waiting."""
        for file in [file for file in self._probed.values() if file.awaits_writer]:
            if leases.take_lease(file.fd):
                leases.drop_lease(file.fd)
                fd = os.dup(file.fd)
                try:
                    self.probe(fd)
                finally:
                    os.close(fd)
        return any(file.awaits_writer for file in self._probed.values())

    def close(self) -> None:
        links = [link for file in self._probed.values() for link in file.links]
        _close_together(links)
        for key, file in list(self._probed.items()):
            file.links.clear()
            self._release(key)
