"""Running sums by labels, for a bounded number of rows that come and go."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from itertools import compress
from typing import NamedTuple, cast

from jtrace.model.accounts import OTHER
from jtrace.model.totals.holdings import Holder, Holdings, holder_of
from jtrace.model.totals.metrics import Column, Labels, Metric

# Prometheus keeps every label in memory, and whoever makes a cgroup chooses its name.
MAX_LABELS_CHARACTERS = 1024
MAX_ROWS_PER_CGROUP = 100
# Each new series costs Prometheus memory for hours, so a full table renews itself only slowly.
MAX_REUSED_PER_WINDOW = 10

_OTHER_ROW = 0


class Sums(NamedTuple):
    """A table's figures at one moment."""

    names: Labels
    rows: Sequence[Labels] = ()
    born_ns: Sequence[int] = ()
    by_key: Mapping[Hashable, Sequence[int]] = {}

    def column(self, metric: Metric, key: Hashable, **shared: str) -> Column:
        amounts = self.by_key.get(key) or (0,) * len(self.rows)
        return Column(metric, amounts, shared, self.names, self.rows, self.born_ns)


class _Displaced(NamedTuple):
    row: Labels
    born_ns: int
    sums: Mapping[Hashable, int]


class SeriesTable:
    """A table whose labels begin with cgroup and workload.

    When it is full, a newcomer takes a row from whoever holds more than its share, or else one
    whose cgroup or process is gone. Work that finds no room goes to the row (other).
    """

    def __init__(self, names: Labels, limit: int, lifetime_ns: int, born_ns: int) -> None:
        self.limit = limit
        self.spills = 0
        self._names = names
        self._lifetime_ns = lifetime_ns
        self._rows: list[Labels] = [(OTHER,) * len(names)]
        self._born_ns = [born_ns]
        self._due_ns = [0]
        self._sums: dict[Hashable, list[int]] = {}
        self._indexes = {self._rows[_OTHER_ROW]: _OTHER_ROW}
        self._holders: dict[Labels, Holder] = {}
        self._holdings = Holdings()
        self._abandoned: set[Labels] = set()
        self._reusable: list[Labels] | None = None
        self._reuses_left = MAX_REUSED_PER_WINDOW
        self._used: set[int] = set()
        self._refused: set[str] = set()
        self._now_ns = self._crowded_until_ns = 0
        self._displaced: list[_Displaced] = []
        self._published = self._read = Sums(names)

    def __len__(self) -> int:
        return len(self._rows) - 1

    def find(
        self,
        rows: Sequence[Labels],
        worth: Sequence[int],
        born_ns: int,
        programs: Sequence[Holder] | None = None,
    ) -> list[int]:
        """Gives the rows' indexes for `add`. Where room is short, those worth most get it.

        `programs` tells apart those who share a cgroup. Each ends with a key for `abandon`.
        """
        indexes = list(map(self._indexes.get, rows))
        if None in indexes:
            self._used.update(filter(None, indexes))
            new = [at for at, index in enumerate(indexes) if index is None]
            for at in sorted(new, key=worth.__getitem__, reverse=True):
                if rows[at] not in self._indexes:
                    self._admit(rows[at], programs[at] if programs else (), born_ns)
            self.spills += sum(row not in self._indexes for row in rows)
            indexes = [self._indexes.get(row, _OTHER_ROW) for row in rows]
        found = cast(list[int], indexes)
        self._used.update(found)
        return found

    def _admit(self, row: Labels, program: Holder, born_ns: int) -> None:
        if sum(map(len, row)) > MAX_LABELS_CHARACTERS:
            return
        cgroup, workload, *_ = row
        of_cgroup = holder_of(cgroup, workload)
        holder, in_cgroup = (*of_cgroup, *program), self._holdings.of(of_cgroup)
        if in_cgroup.count >= MAX_ROWS_PER_CGROUP:
            self._refused.add(cgroup)
            old = self._stalest(in_cgroup.rows_owed_to(program)) or self._reuse(holder, cgroup)
        elif len(self) >= self.limit:
            self._crowded_until_ns = self._now_ns + self._lifetime_ns
            old = self._stalest(self._holdings.rows_owed_to(holder)) or self._reuse(holder)
        else:
            self._place(row, holder, born_ns, self._append())
            return
        if old:
            self._place(row, holder, born_ns, self._displace(old))

    def _last_use(self, row: Labels) -> tuple[bool, int]:
        index = self._indexes[row]
        return index in self._used, self._due_ns[index]

    def _stalest(self, rows: Iterable[Labels]) -> Labels | None:
        return min(rows, key=self._last_use, default=None)

    def _reuse(self, holder: Holder, cgroup: str | None = None) -> Labels | None:
        """A row that is abandoned, unless its tenant holds fewer than the newcomer's."""
        if not self._reuses_left:
            return None
        if self._reusable is None:  # the stalest that each cgroup has
            stalest = {row[0]: row for row in sorted(self._abandoned, key=self._last_use)[::-1]}
            self._reusable = sorted(stalest.values(), key=self._last_use)
        self._reuses_left -= 1  # also for a search that fails, as it takes time
        own = self._holdings.of(holder[:1]).count
        for row in self._reusable:
            is_fair = self._holdings.of(self._holders[row][:1]).count >= own
            if is_fair and cgroup in (None, row[0]) and self._indexes[row] not in self._used:
                return row
        return None

    def _append(self) -> int:
        self._rows.append(())
        for column in (self._born_ns, self._due_ns, *self._sums.values()):
            column.append(0)
        return len(self)

    def _displace(self, row: Labels) -> int:
        index = self._indexes.pop(row)
        self._release(row)
        sums = {key: column[index] for key, column in self._sums.items()}
        self._displaced.append(_Displaced(row, self._born_ns[index], sums))
        for column in self._sums.values():
            column[index] = 0
        return index

    def _place(self, row: Labels, holder: Holder, born_ns: int, index: int) -> None:
        self._rows[index], self._born_ns[index] = row, born_ns
        self._indexes[row], self._holders[row] = index, holder
        self._holdings.add(holder, row)
        self._used.add(index)

    def _release(self, row: Labels) -> None:
        self._holdings.remove(self._holders.pop(row), row)
        self._abandoned.discard(row)
        self._reusable = None

    def add(self, key: Hashable, indexes: Sequence[int], amounts: Sequence[int]) -> None:
        if (sums := self._sums.get(key)) is None:
            sums = self._sums[key] = [0] * len(self._rows)
        for index, amount in zip(indexes, amounts, strict=True):
            sums[index] += amount

    def abandon(self, gone: Set[Hashable]) -> None:
        """Lets newcomers have the rows that these cgroups, or processes, began."""
        if gone:
            self._abandoned.update(row for row, whose in self._holders.items() if whose[-1] in gone)

    def end_window(self, now_ns: int, exists: Callable[[str], bool]) -> None:
        """Ends rows that have rested for a lifetime, if they are outdated or room is short."""
        self._now_ns, self._reuses_left, self._reusable = now_ns, MAX_REUSED_PER_WINDOW, None
        due_ns, renewed_ns = self._due_ns, now_ns + self._lifetime_ns
        for index in (_OTHER_ROW, *self._used):
            due_ns[index] = renewed_ns
        self._used.clear()
        if min(due_ns) > now_ns:
            return
        is_crowded = now_ns < self._crowded_until_ns
        by_age = sorted(zip(self._born_ns, self._rows, strict=True))
        latest_workloads = {cgroup: workload for _, (cgroup, workload, *_) in by_age}
        for index in [index for index, due in enumerate(due_ns) if due <= now_ns]:
            cgroup, workload, *_ = self._rows[index]
            has_room = not (is_crowded or cgroup in self._refused)
            if has_room and workload == latest_workloads[cgroup] and exists(cgroup):
                due_ns[index] = renewed_ns
            else:
                self._release(self._rows[index])
        if min(due_ns) <= now_ns:
            self._keep([due > now_ns for due in due_ns])

    def _keep(self, flags: Sequence[bool]) -> None:
        self._rows = list(compress(self._rows, flags))
        self._born_ns = list(compress(self._born_ns, flags))
        self._due_ns = list(compress(self._due_ns, flags))
        self._sums = {key: list(compress(sums, flags)) for key, sums in self._sums.items()}
        self._indexes = {row: index for index, row in enumerate(self._rows)}
        self._refused &= {row[0] for row in self._rows}

    def _settle_displaced(self) -> None:
        """What a displaced row counted after it was last read goes to (other), and is not lost."""
        read = self._read
        series = zip(read.rows, read.born_ns, strict=True)
        indexes = {each: index for index, each in enumerate(series)}
        for row, born_ns, sums in self._displaced:
            index = indexes.pop((row, born_ns), None)
            for key, amount in sums.items():
                seen = read.by_key[key][index] if index and key in read.by_key else 0
                self._sums[key][_OTHER_ROW] += amount - seen
        self._displaced.clear()

    def publish(self, *, was_last_read: bool) -> Sums:
        """Gives a copy. `was_last_read` tells whether anybody fetched the copy before it."""
        if was_last_read:
            self._read = self._published
        if self._displaced:
            self._settle_displaced()
        by_key = {key: tuple(sums) for key, sums in self._sums.items()}
        self._published = Sums(self._names, tuple(self._rows), tuple(self._born_ns), by_key)
        return self._published
