"""The running kernel's functions."""

import math
import operator
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress

from jtrace.model.stacks import KERNEL, Frame, unnamed
from jtrace.symbols.demangle import demangle
from jtrace.symbols.function_table import plainest

# kallsyms has no sizes. Outside the kernel's image, code comes and goes, and has gaps.
_LONGEST_LOADED_FUNCTION_BYTES = 32 * 1024
_FRESH_S = 30
_DIGITS = 16
_NO_FUNCTIONS = (b"__pfx_", b"$", b"_stext", b"_etext")


def _address_of(name: bytes, text: bytes) -> int:
    end = text.find(b" T %s\n" % name)
    return int(text[end - _DIGITS : end], 16) if end >= _DIGITS else 0


class KernelSymbols:
    """Addresses have one width, so lines sort as they do. Parsing all would take 0.3 s."""

    def __init__(
        self,
        path: str = "/proc/kallsyms",
        run_slow: Callable[[Callable[[], None]], None] = operator.call,
    ) -> None:
        self._path = path
        self._run_slow = run_slow
        self._lines: list[bytes] = []
        self._image = range(0)
        self._read_at = -math.inf

    def _read(self) -> None:
        with suppress(OSError), open(self._path, "rb") as file:
            text = file.read()
            self._lines = sorted(text.splitlines())
            self._image = range(_address_of(b"_stext", text), _address_of(b"_etext", text))
        self._read_at = time.monotonic()

    def _names_at(self, address: int) -> Iterator[bytes]:
        """Those of the nearest function that begins there or before."""
        is_in_image = address in self._image
        lowest = self._image.start if is_in_image else address - _LONGEST_LOADED_FUNCTION_BYTES
        for index in reversed(range(bisect_right(self._lines, b"%016x~" % address))):
            digits, kind, name = self._lines[index].split()[:3]
            if (start := int(digits, 16)) < max(1, lowest):  # 0 is a hidden address
                return
            if kind in b"tTwW" and not name.startswith(_NO_FUNCTIONS):
                lowest = start
                yield name

    def frame(self, address: int) -> Frame:
        if address not in self._image and time.monotonic() - self._read_at > _FRESH_S:
            self._run_slow(self._read)
        name = plainest(self._names_at(address))
        return Frame(demangle(name), KERNEL) if name else unnamed(KERNEL)
