"""Which function of an ELF file holds a given byte."""

import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress

from jtrace.symbols.elf import ElfError, ElfFile

_SYMBOL = struct.Struct("<IBxHQQ")
_FUNCTION_KINDS = (2, 10)
_MAX_SYMBOL_BYTES = 4096


def _readable_table(elf: ElfFile, debug: ElfFile | None) -> tuple[bytes, bytes]:
    for source, dynamic in ((debug, False), (elf, False), (elf, True)):
        with suppress(ElfError):
            if table := source and source.symbol_table(dynamic=dynamic):
                return table
    return b"", b""


def plainest(aliases: Iterable[bytes]) -> bytes | None:
    """Of `__libc_malloc` and `malloc`, the one that callers write."""
    return min(filter(None, aliases), key=lambda n: (n[:1] == b"_", len(n), n), default=None)


class FunctionTable:
    """A byte past a function's end has no name: in a stripped file, the nearest one is wrong."""

    def __init__(self, elf: ElfFile, debug: ElfFile | None = None) -> None:
        self._segments = elf.code_segments()
        entries, self._names = _readable_table(elf, debug)
        functions = sorted(
            (address, size, name)
            for name, info, section, address, size in _SYMBOL.iter_unpack(entries)
            if info & 0xF in _FUNCTION_KINDS and section and size
        )
        self._starts, self._sizes, self._name_offsets = (
            array("Q", (function[column] for function in functions)) for column in range(3)
        )

    def _name(self, index: int) -> bytes:
        offset = self._name_offsets[index]
        return self._names[offset : offset + _MAX_SYMBOL_BYTES].partition(b"\0")[0]

    def symbol_at(self, file_offset: int) -> bytes | None:
        for offset, start, size in self._segments:
            if offset <= file_offset < offset + size:
                return self._symbol_at_address(file_offset - offset + start)
        return None

    def _symbol_at_address(self, address: int) -> bytes | None:
        end = bisect_right(self._starts, address)
        return plainest(
            self._name(index)
            for index in range(max(0, end - 16), end)
            if self._starts[index] == self._starts[end - 1]
            and address < self._starts[index] + self._sizes[index]
        )
