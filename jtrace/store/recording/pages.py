"""Finding a recording's rows in the pages of its SQLite file, whichever of them are damaged.

SQLite reaches a row through the file's header, its schema and a tree of pages, and stops if one of
them is damaged. Here each leaf page is read for itself. sqlite.org/fileformat2.html has the layout.
"""

import os
import struct
from array import array
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from jtrace.store.recording.blocks import MAX_BLOCK_BYTES
from jtrace.store.recording.layout import PAGE_BYTES

_TABLE_LEAF = 0x0D
_LEAF_HEADER = struct.Struct(">3xH3x")
_LINK_BYTES = 4
# A record that is longer than the first of these goes on in a chain of overflow pages.
_MAX_LOCAL_BYTES = PAGE_BYTES - 35
_MIN_LOCAL_BYTES = (PAGE_BYTES - 12) * 32 // 255 - 23
_SCAN_BYTES = 256 * PAGE_BYTES

# A column's serial type tells its kind and its size. From _FIRST_STRING on, it is a blob or text.
_NUMBER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 7: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_FIRST_STRING = 12
_MAX_COLUMNS = 5
_FACT_NAMES = b"header", b"ending"

_Column = int | bytes | None


class Row(NamedTuple):
    """A row of `windows`. Only its block has a checksum, so the other two may be wrong."""

    number: int
    start_ns: int
    block: bytes


class _Cell(NamedTuple):
    rowid: int
    size: int
    local: bytes
    """The part of its record that is in the leaf."""
    next_page: int


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    """SQLite's integer of variable length, and the offset after it."""
    value = 0
    for index in range(offset, offset + 8):
        value = value << 7 | data[index] & 0x7F
        if data[index] < 0x80:
            return value, index + 1
    return value << 8 | data[offset + 8], offset + 9


def _cell_offsets(page: bytes) -> tuple[int, ...]:
    with suppress(struct.error):
        if page[0] == _TABLE_LEAF:
            (count,) = _LEAF_HEADER.unpack_from(page)
            count = min(count, (PAGE_BYTES - _LEAF_HEADER.size) // 2)
            return tuple(dict.fromkeys(struct.unpack_from(f">{count}H", page, _LEAF_HEADER.size)))
    return ()


def _cell(page: bytes, offset: int) -> _Cell:
    size, offset = _varint(page, offset)
    rowid, offset = _varint(page, offset)
    if size <= _MAX_LOCAL_BYTES:
        return _Cell(rowid, size, page[offset : offset + size], 0)
    local_bytes = _MIN_LOCAL_BYTES + (size - _MIN_LOCAL_BYTES) % (PAGE_BYTES - _LINK_BYTES)
    end = offset + (local_bytes if local_bytes <= _MAX_LOCAL_BYTES else _MIN_LOCAL_BYTES)
    return _Cell(rowid, size, page[offset:end], int.from_bytes(page[end : end + _LINK_BYTES]))


def _columns(record: bytes) -> list[_Column]:
    """The values of a record, or of as much of it as is given."""
    start, offset = _varint(record, 0)
    types_end = start
    columns: list[_Column] = []
    while offset < types_end and len(columns) <= _MAX_COLUMNS:
        kind, offset = _varint(record, offset)
        if kind in _CONSTANTS:
            columns.append(_CONSTANTS[kind])
            continue
        is_string = kind >= _FIRST_STRING
        end = start + ((kind - _FIRST_STRING) // 2 if is_string else _NUMBER_BYTES[kind])
        value, start = record[start:end], end
        columns.append(value if is_string else int.from_bytes(value, signed=True))
    return columns


class Pages:
    """The rows that a file had when it was opened. Those of `windows` are in order of time."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.facts: dict[str, bytes] = {}
        # While the file is written, its last leaf changes, and the very first one is emptied.
        self._last_leaf = -1, b""
        starts_ns, self._positions = array("q"), array("q")
        for page_position, page in self._scan():
            for offset in _cell_offsets(page):
                with suppress(LookupError):
                    cell = _cell(page, offset)
                    match _columns(cell.local):
                        case [None, int(start_ns), _, _, bytes()]:
                            starts_ns.append(start_ns)
                            self._positions.append(page_position + offset)
                            self._last_leaf = page_position, page
                        case [bytes(name), bytes()] if name in _FACT_NAMES:
                            self.facts.setdefault(name.decode(), self._data(cell))
        order = sorted(range(len(starts_ns)), key=starts_ns.__getitem__)
        self._positions = array("q", map(self._positions.__getitem__, order))

    def _read(self, position: int, size: int) -> bytes:
        """A page that the disk cannot read is as good as one of zeros."""
        try:
            return os.pread(self._fd, size, position)
        except OSError:
            if size == PAGE_BYTES:
                return bytes(size)
            pages = range(position, min(position + size, os.fstat(self._fd).st_size), PAGE_BYTES)
            return b"".join(self._read(page, PAGE_BYTES) for page in pages)

    def _scan(self) -> Iterator[tuple[int, bytes]]:
        position = 0
        while True:
            chunk = self._read(position, _SCAN_BYTES)
            for offset in range(0, len(chunk), PAGE_BYTES):
                yield position + offset, chunk[offset : offset + PAGE_BYTES]
            if len(chunk) < _SCAN_BYTES:
                return
            position += _SCAN_BYTES

    def _data(self, cell: _Cell) -> bytes:
        """The last column of a row. If its chain of pages is broken, its checksum will fail."""
        parts, seen = [cell.local], set()
        left, number = min(cell.size, MAX_BLOCK_BYTES) - len(cell.local), cell.next_page
        while left > 0 and number and number not in seen:
            seen.add(number)
            page = self._read((number - 1) * PAGE_BYTES, PAGE_BYTES)
            parts.append(page[_LINK_BYTES:])
            left, number = left - (PAGE_BYTES - _LINK_BYTES), int.from_bytes(page[:_LINK_BYTES])
        data = _columns(b"".join(parts))[-1]
        return data if isinstance(data, bytes) else b""

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: int) -> Row:
        """Raises ValueError if the file has changed there since it was opened."""
        offset = self._positions[index] % PAGE_BYTES
        page_position = self._positions[index] - offset
        last_position, page = self._last_leaf
        if page_position != last_position:
            page = self._read(page_position, PAGE_BYTES)
        with suppress(LookupError):
            cell = _cell(page, offset)
            match _columns(cell.local):
                case [None, int(start_ns), *_]:
                    return Row(cell.rowid, start_ns, self._data(cell))
        raise ValueError("a row is gone")
