"""A bounded reader of 64-bit little-endian ELF files.

Any user can offer these files to a root process, and reading one must fit in the moment for which
a program is held. So it reads only tables of a stated size, and trusts no offset.
"""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

MAX_TABLE_BYTES = 64 << 20

_HEADER = struct.Struct("<6s12xH12xQQ8xH2xHH")
_SECTION = struct.Struct("<IIQQQQI20x")
_SEGMENT = struct.Struct("<IIQQ8xQ16x")
_SYMBOL = struct.Struct("<I4xQ8x")
_MAGIC_64_BIT_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_MAX_SECTION_NAME_BYTES = 1 << 20
_PT_LOAD = 1
_PF_EXECUTE = 1
_SHT_SYMTAB = 2
_SHT_DYNSYM = 11


class ElfError(ValueError):
    """Not an ELF file that jtrace can read."""


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class ElfFile:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        magic, self.machine, segments_at, sections_at, segment_count, section_count, names_index = (
            _HEADER.unpack(self._read(0, _HEADER.size))
        )
        if magic != _MAGIC_64_BIT_LITTLE_ENDIAN:
            raise ElfError("not a 64-bit little-endian ELF file")
        self._segment_table = segments_at, segment_count * _SEGMENT.size
        table = self._read(sections_at, section_count * _SECTION.size)
        self._sections = [Section(*fields) for fields in _SECTION.iter_unpack(table)]
        self._names = b""
        if names_index < section_count:
            self._names = self.contents(self._sections[names_index], _MAX_SECTION_NAME_BYTES)
        self._segments: list[tuple[int, ...]] | None = None

    def _read(self, offset: int, size: int, limit: int = MAX_TABLE_BYTES) -> bytes:
        if size > limit or offset >= 1 << 62:
            raise ElfError(f"a table is larger than {limit >> 20} MiB, or out of range")
        data = os.pread(self._fd, size, offset)
        if len(data) != size:
            raise ElfError("the file is cut short")
        return data

    def contents(self, section: Section, limit: int = MAX_TABLE_BYTES) -> bytes:
        return self._read(section.offset, section.size, limit)

    def section(self, name: bytes) -> Section | None:
        name += b"\0"
        return next(
            (s for s in self._sections if self._names.startswith(name, s.name_offset)), None
        )

    def file_offset(self, address: int, *, in_code: bool = False) -> int | None:
        if self._segments is None:
            table = self._read(*self._segment_table, limit=1 << 16)
            self._segments = [s for s in _SEGMENT.iter_unpack(table) if s[0] == _PT_LOAD]
        for _, flags, offset, start, size in self._segments:
            if start <= address < start + size and (flags & _PF_EXECUTE or not in_code):
                return address - start + offset
        return None

    def symbol_addresses(self, names: set[bytes]) -> Iterator[tuple[bytes, int]]:
        """Static variables of different source files may share a name."""
        for kind in (_SHT_SYMTAB, _SHT_DYNSYM):
            table = next((section for section in self._sections if section.type == kind), None)
            if table is None or table.link >= len(self._sections) or table.size % _SYMBOL.size:
                continue
            strings = self.contents(self._sections[table.link])
            longest = max(map(len, names), default=0)
            for start, address in _SYMBOL.iter_unpack(self.contents(table)):
                name = strings[start : start + longest + 1].partition(b"\0")[0]
                if address and name in names:
                    yield name, address
            return
