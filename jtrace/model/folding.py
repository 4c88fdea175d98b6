"""Summing many windows' rows by owner, before any table sees them.

Long recordings have millions of rows, so no Python code runs for a single one.
"""

import struct
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, repeat
from typing import NamedTuple

from jtrace.model.accounts import AMOUNT_BYTES, CPU, FIRST_COUNTER, MARKS, PEAK_RSS, Owner
from jtrace.model.attribute import Charges
from jtrace.model.tally import Tally

_MAX_WAITING_ROWS = 16_384
_USAGE_COLUMNS = slice(CPU, CPU + 5)


class Folded(NamedTuple):
    owner: Owner
    tally: Tally
    marks: int
    latest_rss_bytes: int


@lru_cache(maxsize=64)
def _row_cutter(rows: int, width: int) -> struct.Struct:
    return struct.Struct(f"{AMOUNT_BYTES * width}s" * rows)


class Folder:
    def __init__(self) -> None:
        self._rows: defaultdict[Owner, list[tuple[int, bytes, int, int, int]]] = defaultdict(list)
        self._waiting = 0
        self._width = FIRST_COUNTER

    @property
    def is_full(self) -> bool:
        return self._waiting >= _MAX_WAITING_ROWS

    def add(self, charges: Charges) -> None:
        accounts, measured_uj, estimated_uj = charges
        packed_rows = _row_cutter(len(accounts), accounts.width).unpack(accounts.packed)
        numbers, rss_bytes = count(self._waiting), accounts.column(PEAK_RSS)
        rows = zip(numbers, packed_rows, measured_uj, estimated_uj, rss_bytes, strict=False)
        deque(map(list.append, map(self._rows.__getitem__, accounts.owners), rows), maxlen=0)
        self._waiting += len(accounts)
        self._width = max(self._width, accounts.width)

    def take(self) -> Iterator[Folded]:
        """In the order in which the owners were last seen."""
        waiting = sorted(self._rows.items(), key=lambda item: item[1][-1][0])
        self._rows.clear()
        self._waiting = 0
        layout = struct.Struct(f"{self._width}Q")
        for owner, rows in waiting:
            _, packed_rows, measured_uj, estimated_uj, rss_bytes = zip(*rows, strict=True)
            # Read as one large integer, a row adds all its columns at once.
            total = sum(map(int.from_bytes, packed_rows, repeat(sys.byteorder)))
            amounts = layout.unpack(total.to_bytes(layout.size, sys.byteorder))
            energy_uj = sum(measured_uj), sum(estimated_uj)
            sums = [*amounts[_USAGE_COLUMNS], *energy_uj, *amounts[FIRST_COUNTER:]]
            yield Folded(owner, Tally(sums, max(rss_bytes)), amounts[MARKS], rss_bytes[-1])
