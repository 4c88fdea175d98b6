"""Summing many windows' rows by owner, before any table sees them.

Long recordings have millions of rows, and this is the only Python code that runs for each.
"""

import struct
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from jtrace.model.accounts import AMOUNT_BYTES, CPU, FIRST_COUNTER, MARKS, PEAK_RSS, Owner
from jtrace.model.attribute import Charges
from jtrace.model.tally import Tally

_MAX_OWNERS = 8192
# No column's sum can overflow into the next within this many.
_MAX_ROWS = 250_000
_USAGE_COLUMNS = slice(CPU, CPU + 5)


class Folded(NamedTuple):
    owner: Owner
    tally: Tally
    marks: int
    latest_rss_bytes: int


class _Sums:
    __slots__ = ("estimated_uj", "last_row", "measured_uj", "owner", "packed", "peak", "rss_bytes")

    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.packed = self.measured_uj = self.estimated_uj = 0
        self.last_row = self.peak = self.rss_bytes = 0


@lru_cache(maxsize=16)
def _row_cutter(rows: int, width: int) -> struct.Struct:
    return struct.Struct(f"{AMOUNT_BYTES * width}s" * rows)


class Folder:
    def __init__(self) -> None:
        # By identity, which is quick to hash. Equal owners are nearly always the same object.
        self._sums: dict[int, _Sums] = {}
        self._rows = 0
        self._width = FIRST_COUNTER

    @property
    def is_full(self) -> bool:
        return len(self._sums) >= _MAX_OWNERS or self._rows >= _MAX_ROWS

    def add(self, charges: Charges) -> None:
        accounts, find = charges.accounts, self._sums.get
        as_integer, byte_order = int.from_bytes, sys.byteorder
        for number, owner, row, rss_bytes, measured_uj, estimated_uj in zip(
            count(self._rows),
            accounts.owners,
            _row_cutter(len(accounts), accounts.width).unpack(accounts.packed),
            accounts.column(PEAK_RSS),
            *charges[1:],
            strict=False,
        ):
            if (sums := find(id(owner))) is None:
                sums = self._sums[id(owner)] = _Sums(owner)
            # Read as one large integer, a row adds all its columns at once.
            sums.packed += as_integer(row, byte_order)
            sums.measured_uj += measured_uj
            sums.estimated_uj += estimated_uj
            sums.last_row, sums.rss_bytes = number, rss_bytes
            if rss_bytes > sums.peak:
                sums.peak = rss_bytes
        self._rows += len(accounts)
        self._width = max(self._width, accounts.width)

    def folded(self) -> Iterator[Folded]:
        """In the order in which the owners were last seen."""
        layout = struct.Struct(f"{self._width}Q")
        for sums in sorted(self._sums.values(), key=attrgetter("last_row")):
            amounts = layout.unpack(sums.packed.to_bytes(layout.size, sys.byteorder))
            energy_uj = sums.measured_uj, sums.estimated_uj
            columns = [*amounts[_USAGE_COLUMNS], *energy_uj, *amounts[FIRST_COUNTER:]]
            yield Folded(sums.owner, Tally(columns, sums.peak), amounts[MARKS], sums.rss_bytes)
