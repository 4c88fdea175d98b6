"""Reading the markers of the files that a process has mapped."""

import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from jtrace.collect.bpf.fork_gate import ForkGate, GateLane
from jtrace.collect.bpf.given_zones import GivenZones
from jtrace.collect.bpf.marker_sites import Site, gate_site, marker_sites, record_offset
from jtrace.collect.names import Note
from jtrace.kernel.file_places import FilePlace
from jtrace.kernel.processes import CodeFile, mapped_code, process_folder
from jtrace.model.text import decode_path
from jtrace.symbols.elf import ElfError, ElfFile, TooLargeError
from jtrace.symbols.sdt import read_probes

# A file counts as one site more than it has.
_MAX_REMEMBERED_SITES = 50_000
_LONGEST_INSTRUCTION_BYTES = 15
_VALGRIND_TOOL = re.compile(rb"/valgrind/[\w-]+-linux( \(deleted\))?$")
_VALGRIND_NOTE = "Markers are not followed under Valgrind, where a probe would kill the program."


class FileId(NamedTuple):
    device: int
    inode: int


class MarkedFile(NamedTuple):
    """One version of a program or library that has markers."""

    id: FileId
    version: int
    """Changes when the file is rewritten so that its old probes no longer fit."""
    path: str
    sites: tuple[Site, ...]
    phase_record_offset: int | None
    gate: ForkGate | None
    has_fragile_semaphores: bool
    """The kernel miscounts them if the file is probed before it has been loaded."""


class MappedFile(NamedTuple):
    """A marked file, and where a process has it."""

    file: MarkedFile
    place: FilePlace


class MarkedFiles:
    """Tells which files have markers, and remembers the answers. It keeps no file open."""

    def __init__(
        self,
        given_zones: GivenZones,
        note: Note,
        *,
        zones: bool,
        lane: GateLane | None,
        call_probes: bool,
    ) -> None:
        self._given_zones = given_zones
        self._note = note
        self._zones = zones
        self._lane = lane
        self._call_probes = call_probes
        self._known: dict[tuple[int, ...], MarkedFile | None] = {}
        self._remembered_sites = 0
        self._has_met_unreadable = False

    def of_descriptor(self, fd: int, path: bytes) -> MarkedFile | None:
        """For a file that is open for reading."""
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            return None
        if (key := _key(status)) not in self._known:
            file = self._read(fd, status, decode_path(os.fsdecode(path)))
            if self._remembered_sites > _MAX_REMEMBERED_SITES:
                self._known.clear()
                self._remembered_sites = 0
            self._known[key] = file
            self._remembered_sites += 1 + len(file.sites if file else ())
        return self._known[key]

    def at(self, place: FilePlace, status: os.stat_result) -> MappedFile | None:
        """The file that has this status. It is opened only if it is new."""
        try:
            file = self._known[_key(status)]
        except KeyError:
            if not (handle := place.reach(status.st_ino)):
                return None
            try:
                with handle.open() as opened:
                    file = self.of_descriptor(opened.fileno(), place.path)
            except OSError as error:
                self._note_unreadable(decode_path(os.fsdecode(place.path)), error)
                return None
        return file and MappedFile(file, place)

    def _note_unreadable(self, path: str, error: OSError) -> None:
        """Once, since on NFS root may be refused every library of a program."""
        if not self._has_met_unreadable:
            self._note(
                f"Some files cannot be read, such as {path} ({error.strerror}). Markers in them "
                "are followed only in programs that `jtrace run` holds at load."
            )
        self._has_met_unreadable = True

    def of_process(self, pid: int, unmarked: set[CodeFile]) -> Iterator[MappedFile]:
        """`unmarked` spares the work on common libraries, when many processes are looked at."""
        folder, links = process_folder(pid), dict(mapped_code(pid))
        found = self._among(folder, links, unmarked)
        # Valgrind translates the code, and takes a probe's trap for the program's own.
        if not any(_VALGRIND_TOOL.search(code.path) for code in links):
            yield from found
        elif any(found):
            self._note(_VALGRIND_NOTE)

    def _among(
        self, folder: str, links: dict[CodeFile, str], unmarked: set[CodeFile]
    ) -> Iterator[MappedFile]:
        for code, link in links.items():
            if code in unmarked:
                continue
            place = FilePlace(folder, code.path.lstrip(), link)
            if not (status := place.status()):  # the link takes CAP_SYS_ADMIN
                place = FilePlace(folder, code.path.lstrip())
                status = place.status(code.inode)
            if mapped := status and self.at(place, status):
                yield mapped
            elif status and _key(status) in self._known:
                unmarked.add(code)

    def _read(self, fd: int, status: os.stat_result, path: str) -> MarkedFile | None:
        try:
            elf = ElfFile(fd)
            probes = read_probes(elf)
            sites, faults = marker_sites(
                elf, probes, zones=self._zones, call_probes=self._call_probes
            )
            gate = self._lane.find_gate(elf) if sites and self._lane else None
            sites += [gate_site(gate.no_op_offset)] if gate else []
            sites += self._given_zones.sites(elf, path, probes)
        except ElfError as error:
            if isinstance(error, TooLargeError):
                self._note(f"Markers in {path}, if it has any, are not followed: {error}.")
            return None
        for fault in faults:
            self._note(f"Markers in {path}: {fault}.")
        if not sites:
            return None
        # A marker's instruction is always a no-op, but a function may begin with any.
        returns = (site for site in sites if site.is_return)
        code = [os.pread(fd, _LONGEST_INSTRUCTION_BYTES, site.file_offset) for site in returns]
        return MarkedFile(
            FileId(status.st_dev, status.st_ino),
            hash((*sites, gate, *code)),
            path,
            tuple(sites),
            record_offset(elf),
            gate,
            any(_is_fragile(elf, site) for site in sites),
        )


def _key(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def _is_fragile(elf: ElfFile, site: Site) -> bool:
    return bool(site.semaphore_offset) and (
        elf.is_mapped_twice(site.semaphore_offset, writable_only=True)
        or elf.is_mapped_twice(site.file_offset)
    )
