"""Which time of a host's has been counted already, in all and in each phase."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from jtrace.model.history_rows import MACHINE, Stretch
from jtrace.model.report import Report
from jtrace.model.series import Series

MAX_INTERVALS = 100_000

Interval = tuple[int, int]


def union(intervals: Iterable[Interval]) -> list[Interval]:
    joined: list[Interval] = []
    for begin_ns, end_ns in sorted(intervals):
        if joined and begin_ns <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end_ns, joined[-1][1])
        else:
            joined.append((begin_ns, end_ns))
    return joined


def length_s(intervals: Iterable[Interval]) -> float:
    return sum(end_ns - begin_ns for begin_ns, end_ns in intervals) / 1e9


def extent(report: Report) -> Interval:
    begin_ns = round(report.started_at_s * 1e9)
    return begin_ns, begin_ns + round(report.elapsed_s * 1e9)


class _Stay(NamedTuple):
    begin_ns: int
    end_ns: int
    density: float = 1
    """The share of that time. It is below 1 where the order of phases was lost."""


_ByPhase = Mapping[str | None, Sequence[_Stay]]


def _outside(stays: Iterable[_Stay], covered: Sequence[Interval]) -> Iterator[_Stay]:
    """Both are in order."""
    index = 0
    for begin_ns, end_ns, density in stays:
        while begin_ns < end_ns:
            while index < len(covered) and covered[index][1] <= begin_ns:
                index += 1
            from_ns, until_ns = covered[index] if index < len(covered) else (end_ns, end_ns)
            if begin_ns < from_ns:
                yield _Stay(begin_ns, min(from_ns, end_ns), density)
            begin_ns = until_ns


def _running_total(rank: Report, amount_of: Callable[[Stretch], float]) -> Series:
    origin_ns, total = extent(rank)[0], Series()
    total.add(origin_ns, 0.0)
    for stretch in rank.history:
        end_ns = origin_ns + round(stretch.end_s * 1e9)
        total.add(end_ns, total.values[-1] + amount_of(stretch))
    return total


def _read_s(series: str, stretch: Stretch) -> float:
    if stretch.watts.get(series) is None:
        return 0
    return (stretch.end_s - stretch.start_s) * stretch.coverage.get(series, 1)


def _joules(series: str, stretch: Stretch) -> float:
    return (stretch.watts.get(series) or 0) * _read_s(series, stretch)


def unread(rank: Report) -> list[Interval]:
    """The stretches that a reset or a failed reading left without the machine's joules."""
    origin_ns = extent(rank)[0]
    return union(
        (origin_ns + round(stretch.start_s * 1e9), origin_ns + round(stretch.end_s * 1e9))
        for stretch in rank.history
        if rank.has_energy_gaps and not _read_s(MACHINE, stretch)
    )


def _traced(rank: Report) -> list[_Stay]:
    """All of its time, but for the holes in a damaged recording."""
    begin_ns, end_ns = extent(rank)
    if not rank.lost.get("recording_gaps"):
        return [_Stay(begin_ns, end_ns)]
    slots = union((slot.begin_ns, slot.end_ns) for slot in rank.timeline)
    return [_Stay(begin_ns + from_ns, begin_ns + until_ns) for from_ns, until_ns in slots]


def _amount(stays: Iterable[_Stay], total_at: Callable[[int], float]) -> float:
    return sum((total_at(end_ns) - total_at(begin_ns)) * share for begin_ns, end_ns, share in stays)


class News:
    """How much of a rank's trace no earlier one had. A phase of None is the whole of it."""

    def __init__(self, rank: Report, stays: _ByPhase, new_stays: _ByPhase) -> None:
        self._rank = rank
        self._stays = stays
        self._new_stays = new_stays
        self._totals: dict[str, Series] = {}

    def _share(self, phase: str | None, total_at: Callable[[int], float]) -> float | None:
        whole = _amount(self._stays.get(phase, ()), total_at)
        return _amount(self._new_stays[phase], total_at) / whole if whole else None

    def time_share(self, phase: str | None = None) -> float:
        return self._share(phase, int) or 0

    def read_s(self) -> float:
        """The new time for which the rank has the machine's joules."""
        if not self._rank.has_energy_gaps:
            return self._rank.wall_s * self.time_share()
        total = _running_total(self._rank, partial(_read_s, MACHINE))
        return _amount(self._new_stays[None], total.value_at)

    def energy_share(self, series: str, phase: str | None = None) -> float:
        """Of the joules of one series of the history."""
        if not self._new_stays.get(phase):
            return 0
        if series not in self._totals:
            self._totals[series] = _running_total(self._rank, partial(_joules, series))
        share = self._share(phase, self._totals[series].value_at)
        return self.time_share(phase) if share is None else share


class Cover:
    """A slot whose phases came in unknown order covers its whole time for each of them."""

    def __init__(self) -> None:
        self.is_rough = False
        self._covered: dict[str | None, list[Interval]] = {}

    @property
    def whole(self) -> list[Interval]:
        return self._covered[None]

    def add(self, rank: Report, gaps: Sequence[Interval] = ()) -> News:
        """The rank covers nothing in the `gaps`, so a later one may."""
        whole = _Stay(*extent(rank))
        stays: dict[str | None, list[_Stay]] = {phase.name: [] for phase in rank.phases}
        stays[None] = _traced(rank)
        for begin_ns, end_ns, walls_ns in (slot for slot in rank.timeline if slot[0] < slot[1]):
            edges_ns = whole.begin_ns + begin_ns, whole.begin_ns + end_ns
            for phase in walls_ns.keys() & stays.keys():
                stays[phase].append(_Stay(*edges_ns, walls_ns[phase] / (end_ns - begin_ns)))
                # JSON's seconds may be a nanosecond off.
                self.is_rough |= walls_ns[phase] < end_ns - begin_ns - 1
        stays = {key: list(_outside(own, gaps)) for key, own in stays.items()}
        new_stays = {}
        for key, own in stays.items():
            earlier = self._covered.get(key, [])
            new_stays[key] = list(_outside(own, earlier))
            self._covered[key] = union([*earlier, *(stay[:2] for stay in own)])
        if sum(map(len, self._covered.values())) > MAX_INTERVALS:
            self._coarsen()
        return News(rank, stays, new_stays)

    def _coarsen(self) -> None:
        self.is_rough = True
        for phase in self._covered.keys() - {None}:
            stays = self._covered[phase]
            pairs = (stays[index : index + 2] for index in range(0, len(stays), 2))
            self._covered[phase] = [(pair[0][0], pair[-1][1]) for pair in pairs]
