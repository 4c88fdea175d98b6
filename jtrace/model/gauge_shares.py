"""Sharing gauges and the machine's energy among the stretches of time that phases took."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from jtrace.model.attribute import MAX_WAIT_NS
from jtrace.model.gauges import TARGET_LEVELS
from jtrace.model.gpu_gauges import add_gpu_gauges
from jtrace.model.series import Level, Series
from jtrace.model.step import Step

MEASURED_UJ = "measured_uj"
ESTIMATED_UJ = "estimated_uj"
DOMAIN_UJ_PREFIX = "domain_uj:"


class Stay(NamedTuple):
    """Time in a phase, within one window."""

    begin_ns: int
    end_ns: int
    share: float = 1.0
    """Less than one where merged occurrences of several phases took turns in this time."""

    @property
    def wall_ns(self) -> float:
        return (self.end_ns - self.begin_ns) * self.share


class GaugeHistory:
    """The recent readings of a trace."""

    def __init__(self, gpu_uuids: Iterable[str] = ()) -> None:
        self._gpus_settled_ns = dict.fromkeys(gpu_uuids, 0)
        self.levels: defaultdict[str, Series] = defaultdict(Series)
        self.totals: defaultdict[str, Series] = defaultdict(Series)
        self._unbooked_uj: Counter[str] = Counter()

    def add(self, step: Step) -> None:
        window, attribution, _ = step
        add_gpu_gauges(step, self.levels, self.totals)
        self._gpus_settled_ns |= {piece.uuid: piece.end_ns for piece in attribution.gpu_slices}
        for name, time_ns, value in window.gauges:
            if name in TARGET_LEVELS:
                self.levels[name].add(time_ns, value)
            else:
                self.totals[name].add_total(time_ns, value)
        self.totals[ESTIMATED_UJ].add_growth(window.end_ns, attribution.estimated.machine_uj)
        if not window.readings:
            return
        self._unbooked_uj[MEASURED_UJ] += attribution.measured.machine_uj
        lost = set()
        for domain, energy_uj, _ in window.readings:
            self._unbooked_uj[DOMAIN_UJ_PREFIX + domain] += energy_uj or 0
            if energy_uj is None:
                lost.add(DOMAIN_UJ_PREFIX + domain)
        # A sensor that is slower than the windows pays for several of them at once.
        if attribution.measured.machine_uj or lost or window.warm_up:
            self.book_energy(window.end_ns, lost)

    def book_energy(self, time_ns: int, lost: set[str]) -> None:
        for name, energy_uj in self._unbooked_uj.items():
            self.totals[name].add_growth(time_ns, None if name in lost else energy_uj)
            self._unbooked_uj[name] = 0

    def complete_until_ns(self, now_ns: int) -> int:
        """Every total has been read since, but for those that have fallen silent."""
        latest_ns = (series.times_ns[-1] for series in self.totals.values())
        recent_ns = (t for t in latest_ns if now_ns - t <= MAX_WAIT_NS)
        return min((*recent_ns, *self._gpus_settled_ns.values()), default=now_ns)

    def forget_before(self, time_ns: int) -> None:
        for series in (*self.levels.values(), *self.totals.values()):
            series.forget_before(time_ns)


class _LevelSums:
    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float, float, float]] = {}

    def add(self, name: str, level: Level, wall_ns: float) -> None:
        low, high, area, so_far_ns = self._sums.get(name, (level.low, level.high, 0, 0))
        low, high = min(low, level.low), max(high, level.high)
        self._sums[name] = low, high, area + level.mean * wall_ns, so_far_ns + wall_ns

    def levels(self) -> dict[str, Level]:
        return {
            name: Level(low, high, area / wall_ns)
            for name, (low, high, area, wall_ns) in self._sums.items()
        }


class GaugeShares:
    """What the gauges did in one occurrence's stays."""

    def __init__(self) -> None:
        self._stays = 0
        self._totals: defaultdict[str, float] = defaultdict(float)
        self._stays_by_total: Counter[str] = Counter()
        self._inside = _LevelSums()
        self._nearby = _LevelSums()

    def add(self, stay: Stay, history: GaugeHistory) -> None:
        begin_ns, end_ns, share = stay
        self._stays += 1
        for name, series in history.totals.items():
            if (growth := series.growth(begin_ns, end_ns)) is not None:
                self._totals[name] += growth * share
                self._stays_by_total[name] += 1
        for name, series in history.levels.items():
            if level := series.level(begin_ns, end_ns):
                self._inside.add(name, level, stay.wall_ns)
            else:
                value = series.value_at((begin_ns + end_ns) // 2)
                self._nearby.add(name, Level(value, value, value), stay.wall_ns)

    def totals(self) -> dict[str, int]:
        """Those that are known for every stay."""
        return {
            name: round(total)
            for name, total in self._totals.items()
            if self._stays_by_total[name] == self._stays
        }

    def levels(self) -> dict[str, Level]:
        return self._inside.levels()

    def nearby_levels(self) -> dict[str, Level]:
        """For the levels that were never read within a stay."""
        inside = self.levels()
        return {name: level for name, level in self._nearby.levels().items() if name not in inside}
