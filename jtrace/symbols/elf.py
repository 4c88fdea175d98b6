"""A bounded reader of 64-bit little-endian ELF files.

Any user can offer these files to a root process, and reading one must fit in the moment for which
a program is held. So it reads only tables of a stated size, and trusts no offset.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

MAX_TABLE_BYTES = 64 << 20
MAX_LOADED_SEGMENTS = 64

_HEADER = struct.Struct("<6s10xHH12xQQ8xH2xHH")
_SECTION = struct.Struct("<IIQQQQI20x")
_SEGMENT = struct.Struct("<IIQQ8xQ16x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_DYNAMIC = struct.Struct("<QQ")
_MAGIC_64_BIT_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_MAX_SECTION_NAME_BYTES = 1 << 20
_MAX_SYMBOL_BYTES = 4096
# Each search reads all of a table's names.
_MAX_SEARCHES = 16
_ET_EXEC = 2
_DT_FLAGS_1 = 0x6FFFFFFB
_DF_1_PIE = 0x08000000
_PT_LOAD = 1
_PF_EXECUTE = 1
_PF_WRITE = 2
_SHT_SYMTAB = 2
_SHT_DYNSYM = 11


class ElfError(ValueError):
    """Not an ELF file that jtrace can read."""


class TooLargeError(ElfError):
    """It is past a limit of this reader's."""


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Symbol(NamedTuple):
    name: bytes
    address: int
    kind: int


class ElfFile:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._size = os.fstat(fd).st_size
        magic, self._type, self.machine, *tables = _HEADER.unpack(self._read(0, _HEADER.size))
        segments_at, sections_at, segment_count, section_count, names_index = tables
        if magic != _MAGIC_64_BIT_LITTLE_ENDIAN:
            raise ElfError("not a 64-bit little-endian ELF file")
        self._segment_table = segments_at, segment_count * _SEGMENT.size
        table = self._read(sections_at, section_count * _SECTION.size)
        self._sections = [Section(*fields) for fields in _SECTION.iter_unpack(table)]
        self._names = b""
        if names_index < section_count:
            self._names = self.contents(self._sections[names_index], _MAX_SECTION_NAME_BYTES)
        self._segments: list[tuple[int, ...]] | None = None
        self._mentions: dict[tuple[bytes, bool], bool] = {}

    def _read(self, offset: int, size: int, limit: int = MAX_TABLE_BYTES) -> bytes:
        if size > limit:
            raise TooLargeError(f"one of its tables is larger than {limit >> 10:,} KiB")
        data = os.pread(self._fd, size, offset) if offset + size <= self._size else b""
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

    def _load_segments(self) -> list[tuple[int, ...]]:
        if self._segments is None:
            table = self._read(*self._segment_table, limit=1 << 16)
            segments = [s for s in _SEGMENT.iter_unpack(table) if s[0] == _PT_LOAD]
            if len(segments) > MAX_LOADED_SEGMENTS:
                raise TooLargeError(f"it loads more than {MAX_LOADED_SEGMENTS} segments")
            self._segments = [s for s in segments if s[2] + s[4] <= self._size]
        return self._segments

    def code_segments(self) -> list[tuple[int, ...]]:
        """The file offset, the address and the size of each."""
        return [segment[2:] for segment in self._load_segments() if segment[1] & _PF_EXECUTE]

    def file_offset(self, address: int, *, in_code: bool = False) -> int | None:
        for _, flags, offset, start, size in self._load_segments():
            if start <= address < start + size and (flags & _PF_EXECUTE or not in_code):
                return address - start + offset
        return None

    def is_mapped_twice(self, offset: int, *, writable_only: bool = False) -> bool:
        """Whether two segments hold the page of this offset. Follows `file_offset`."""
        page = offset // mmap.PAGESIZE
        holders = (
            (flags & _PF_WRITE or not writable_only)
            and start // mmap.PAGESIZE <= page <= (start + size - 1) // mmap.PAGESIZE
            for _, flags, start, _, size in self._segments or ()
        )
        return sum(map(bool, holders)) > 1

    def has_bytes(self, offset: int, wanted: bytes) -> bool:
        return offset < self._size and os.pread(self._fd, len(wanted), offset) == wanted

    def is_program(self) -> bool:
        dynamic = self.section(b".dynamic")
        if self._type == _ET_EXEC or dynamic is None or dynamic.size % _DYNAMIC.size:
            return bool(self._type == _ET_EXEC)
        entries = _DYNAMIC.iter_unpack(self.contents(dynamic, _MAX_SECTION_NAME_BYTES))
        return any(tag == _DT_FLAGS_1 and flags & _DF_1_PIE for tag, flags in entries)

    def _symbol_tables(self, *kinds: int) -> Iterator[tuple[Section, bytes]]:
        """Each with its names."""
        for kind in kinds:
            table = next((section for section in self._sections if section.type == kind), None)
            if table and table.link < len(self._sections) and not table.size % _SYMBOL.size:
                yield table, self.contents(self._sections[table.link])

    def symbol_table(self, *, dynamic: bool) -> tuple[bytes, bytes] | None:
        """Its entries, and their names."""
        for table, strings in self._symbol_tables(_SHT_DYNSYM if dynamic else _SHT_SYMTAB):
            return self.contents(table), strings
        return None

    def mentions_symbol(self, name: bytes, *, dynamic_only: bool = False) -> bool:
        kinds = (_SHT_DYNSYM,) if dynamic_only else (_SHT_DYNSYM, _SHT_SYMTAB)
        if (key := (name, dynamic_only)) not in self._mentions:
            self._mentions[key] = any(name in strings for _, strings in self._symbol_tables(*kinds))
        return self._mentions[key]

    def symbols(self, names: set[bytes] | None = None) -> Iterator[Symbol]:
        """Those that the file defines. Static ones of different source files may share a name."""
        longest = _MAX_SYMBOL_BYTES if names is None else max(map(len, names), default=0)
        for table, strings in islice(self._symbol_tables(_SHT_SYMTAB, _SHT_DYNSYM), 1):
            is_few = names is not None and len(names) <= _MAX_SEARCHES
            if is_few and not any(name in strings for name in names or ()):
                return
            room_bytes = 2 * MAX_TABLE_BYTES  # symbols may share one long name
            for start, info, section, address in _SYMBOL.iter_unpack(self.contents(table)):
                end = strings.find(b"\0", start, start + longest + 1)
                if section and address and end > start:
                    name = strings[start:end]
                    if names is None or name in names:
                        if (room_bytes := room_bytes - len(name)) < 0:
                            raise TooLargeError("the names of its symbols are too long in all")
                        yield Symbol(name, address, info & 0xF)
