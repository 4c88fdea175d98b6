"""The running kernel's functions."""

import math
import operator
import time
from array import array
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress

from jtrace.model.stacks import KERNEL, Frame, unnamed
from jtrace.symbols.demangle import demangle

# kallsyms has no sizes. Outside the kernel's image, code comes and goes, and has gaps.
_LONGEST_LOADED_FUNCTION_BYTES = 32 * 1024
_FRESH_S = 30


class KernelSymbols:
    def __init__(
        self,
        path: str = "/proc/kallsyms",
        run_slow: Callable[[Callable[[], None]], None] = operator.call,
    ) -> None:
        self._path = path
        self._run_slow = run_slow
        self._starts = array("Q")
        self._names: list[bytes] = []
        self._image = range(0)
        self._read_at = -math.inf

    def _read(self) -> None:
        names: dict[int, bytes] = {}
        marks = {b"_stext": 0, b"_etext": 0}
        with suppress(OSError), open(self._path, "rb") as lines:
            for line in lines:
                address, kind, name = line.split()[:3]
                if name in marks:
                    marks[name] = int(address, 16)
                elif kind in b"tTwW" and not name.startswith((b"__pfx_", b"$")):
                    names[int(address, 16)] = name
        names.pop(0, None)  # a hidden address
        self._starts = array("Q", sorted(names))
        self._names = [names[start] for start in self._starts]
        self._image, self._read_at = range(*marks.values()), time.monotonic()

    def frame(self, address: int) -> Frame:
        is_in_image = address in self._image
        if not is_in_image and time.monotonic() - self._read_at > _FRESH_S:
            self._run_slow(self._read)
            is_in_image = address in self._image
        index = bisect_right(self._starts, address) - 1
        if index < 0 or not (
            is_in_image or address - self._starts[index] < _LONGEST_LOADED_FUNCTION_BYTES
        ):
            return unnamed(KERNEL)
        return Frame(demangle(self._names[index]), KERNEL)
