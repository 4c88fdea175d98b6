"""Sums over a stretch of time, into which energy can still be poured once it is known."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from jtrace.model.history_rows import Stretch
from jtrace.model.power_curve import Line

_DECIMALS = 6
_END_NS = attrgetter("end_ns")


class Bin:
    __slots__ = ("cpu_ns", "end_ns", "energy_uj", "read_ns", "start_ns", "stretch")

    def __init__(self, start_ns: int, end_ns: int) -> None:
        self.start_ns, self.end_ns = start_ns, end_ns
        self.cpu_ns = 0
        self.energy_uj: defaultdict[str, float] = defaultdict(float)
        self.read_ns: defaultdict[str, int] = defaultdict(int)
        self.stretch: Stretch | None = None
        """What was last made of it. Whoever changes the sums drops this."""

    def absorb(self, later: "Bin") -> None:
        self.end_ns, self.stretch = later.end_ns, None
        self.cpu_ns += later.cpu_ns
        for series, energy_uj in later.energy_uj.items():
            self.energy_uj[series] += energy_uj
        for series, read_ns in later.read_ns.items():
            self.read_ns[series] += read_ns

    def copy(self) -> "Bin":
        twin = Bin(self.start_ns, self.end_ns)
        twin.absorb(self)
        return twin

    def power(self, series: str) -> tuple[float | None, float]:
        """The mean watts while it was read, and the share of the time in which it was."""
        if not (read_ns := self.read_ns.get(series)):
            return None, 0
        return self.energy_uj[series] * 1000 / read_ns, read_ns / (self.end_ns - self.start_ns)


def with_powers(stretch: Stretch, powers: Iterable[tuple[str, float | None, float]]) -> Stretch:
    """Each is a series, its watts and its coverage."""
    watts, coverage = dict(stretch.watts), dict(stretch.coverage)
    for series, mean_w, share in powers:
        watts[series] = None if mean_w is None else round(mean_w, _DECIMALS)
        coverage.pop(series, None)
        if mean_w is not None and (share := round(share, _DECIMALS)) < 1:
            coverage[series] = share
    return Stretch(*stretch[:3], watts, coverage)


def overlaps(bins: Sequence[Bin], begin_ns: int, end_ns: int) -> Iterator[tuple[Bin, int, int]]:
    """The bins within that time, with their parts of it. They are taken to be changed."""
    for index in range(bisect_right(bins, begin_ns, key=_END_NS), len(bins)):
        each = bins[index]
        if each.start_ns >= end_ns:
            break
        each.stretch = None
        yield each, max(begin_ns, each.start_ns), min(end_ns, each.end_ns)


def pour(bins: Sequence[Bin], series: str, line: Line) -> None:
    for each, begin_ns, end_ns in overlaps(bins, line.begin_ns, line.end_ns):
        each.energy_uj[series] += line.joules(begin_ns, end_ns) * 1e6
        each.read_ns[series] += end_ns - begin_ns
