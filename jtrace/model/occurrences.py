"""Phases in order of time, with repeats apart. Each is given out once its figures are whole."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from jtrace.model.attribute import Row
from jtrace.model.gauge_shares import GaugeHistory, GaugeShares, Stay
from jtrace.model.gpus import Gpu
from jtrace.model.report import Metrics
from jtrace.model.series import Level
from jtrace.model.settings import Setup
from jtrace.model.step import Step
from jtrace.model.tally import Basis, Tally
from jtrace.model.window import Window

# For this long after an occurrence's end, one more window is likely to complete it.
_SETTLING_NS = 100_000_000
# Work can be booked one window late. Any later, it is the work of a task that stayed behind.
_LATE_WINDOWS = 1

# A phase, and when the occurrence began. With 0, all of the phase that is not kept apart.
_Key = tuple[str, int]


class Occurrence(NamedTuple):
    phase: str
    marked_ns: int
    """The time of the one marker that began it; else 0."""
    pid: int | None
    """Of the one process that marked it, or that was in it when the trace began."""
    entries: int
    """More than one where occurrences merged; 0 for more work in one that was given out."""
    start_ns: int
    """Since the start of the trace."""
    wall_ns: int
    metrics: Metrics
    basis: Basis | None
    user_ns: int
    system_ns: int
    totals: Mapping[str, int]
    levels: Mapping[str, Level]
    nearby_levels: Mapping[str, Level]
    """From the readings around it, for levels that were not read within it."""
    gpus: tuple[Gpu, ...] = ()
    """Those that its totals and levels tell of."""


class _Entry:
    def __init__(self, begin_ns: int) -> None:
        self.begin_ns = self.end_ns = begin_ns
        self.wall_ns = 0.0
        self.pids: set[int | None] = set()
        self.entries = 0
        self.tally = Tally()
        self.ticked_user_ns = self.ticked_system_ns = 0
        self.gauges = GaugeShares()
        self.unshared_stays: deque[Stay] = deque()
        self.active_until_ns = 0
        self.worked_until_ns = 0
        self.late_windows = 0
        self.lost_energy = False

    def add_stay(self, stay: Stay, window: Window) -> None:
        if not self.wall_ns and not self.entries:
            self.begin_ns = stay.begin_ns
        self.wall_ns += stay.wall_ns
        self.end_ns = max(self.end_ns, stay.end_ns)
        self.unshared_stays.append(stay)
        self.active_until_ns = window.end_ns
        self.late_windows = 0

    def add_marker(self, pid: int | None) -> None:
        if len(self.pids) < 2:
            self.pids.add(pid)

    def add_row(self, row: Row, window: Window) -> None:
        account = row.account
        self.tally.add(Tally.of(row))
        self.ticked_user_ns += account.usage.ticked_user_ns
        self.ticked_system_ns += account.usage.ticked_system_ns
        if account.marks:
            self.entries += account.marks
            self.add_marker(account.process.pid)
        if account.marks or account.usage.cpu_ns:
            if self.worked_until_ns < window.end_ns and self.end_ns <= window.start_ns:
                self.late_windows += 1
            self.active_until_ns = self.worked_until_ns = window.end_ns

    @property
    def system_ns(self) -> int:
        """As the kernel divides it: with no tick at all, the time is the user's."""
        ticked_ns = self.ticked_user_ns + self.ticked_system_ns
        return self.tally.cpu_ns * self.ticked_system_ns // ticked_ns if ticked_ns else 0


def _gaps(stays: Iterable[Stay], window: Window) -> Iterator[Stay]:
    reached_ns = window.start_ns
    for stay in (*sorted(stays), Stay(window.end_ns, window.end_ns)):
        if stay.begin_ns > reached_ns:
            yield Stay(reached_ns, stay.begin_ns)
        reached_ns = max(reached_ns, stay.end_ns)


class OccurrenceLog:
    """Fed the same steps as a `Rollup`, its occurrences add up to that report's phases.

    The initial phase has whatever no marker covers, which may come at any time. With
    `hold_initial` it waits for `finish`, and so comes out in one piece.
    """

    def __init__(self, setup: Setup, *, hold_initial: bool = False) -> None:
        self._setup = setup
        self._initial: _Key = (setup.initial_phase, 0)
        self._hold_initial = hold_initial
        self._entries: dict[_Key, _Entry] = {}
        self._history = GaugeHistory(gpu.uuid for gpu in setup.gpus)
        self._counted_domains = {domain.name for domain in setup.domains if domain.counted}
        self._first_pids: dict[int, int | None] = {}
        self._sensor_has_moved = False
        self._start_ns: int | None = None
        self._now_ns = 0

    def add(self, step: Step) -> list[Occurrence]:
        """Returns those that have become whole, in the order in which they ended."""
        window, attribution, _ = step
        self._history.add(step)
        self._sensor_has_moved = attribution.sensor_has_moved
        self._now_ns = window.end_ns
        if window.warm_up:
            self._expect_first_spans(window)
            return []
        if self._start_ns is None:
            self._start_ns = window.start_ns
        # Rows first: a marker's row is what shows that its span is kept apart.
        for row in attribution.rows:
            phase, marked_ns = row.account.phase, row.account.occurrence_ns
            is_apart = marked_ns >= window.start_ns or (phase, marked_ns) in self._entries
            self._entry((phase, marked_ns if is_apart else 0), window).add_row(row, window)
        self._add_stays(window)
        if any(r.energy_uj is None for r in window.readings if r.domain in self._counted_domains):
            for entry in self._entries.values():
                entry.lost_energy |= entry.active_until_ns == window.end_ns
        # The readings that a window's end asks for arrive with the next window.
        self._share_gauges(min(window.start_ns, self._history.complete_until_ns(window.end_ns)))
        return self._give_out(self._whole_keys(window, attribution.settled_ns))

    def finish(self) -> list[Occurrence]:
        """All that are left, once the last step has been added."""
        self._history.book_energy(self._now_ns, set())
        self._share_gauges(self._now_ns)
        return self._give_out(self._keys_by_end())

    @property
    def is_settling(self) -> bool:
        """Whether an occurrence has just ended, and waits for another window."""
        return any(
            entry.wall_ns and 0 < self._now_ns - entry.end_ns < _SETTLING_NS
            for entry in self._entries.values()
        )

    def _entry(self, key: _Key, window: Window) -> _Entry:
        if key not in self._entries:
            self._entries[key] = _Entry(key[1] or window.start_ns)
        return self._entries[key]

    def _expect_first_spans(self, window: Window) -> None:
        """A marker can land after a window's end, and still be booked in that window."""
        self._entries.clear()
        self._first_pids |= {a.process.id: a.process.pid for a in window.accounts}
        for account in window.accounts:
            if account.marks and account.occurrence_ns >= window.end_ns:
                entry = self._entry((account.phase, account.occurrence_ns), window)
                entry.entries = 1
                entry.add_marker(account.process.pid)

    def _add_stays(self, window: Window) -> None:
        stays = []
        for process_id, phase, begin_ns, end_ns in window.spans:
            stay = Stay(max(begin_ns, window.start_ns), min(end_ns, window.end_ns))
            if stay.begin_ns < stay.end_ns:
                key = (phase, begin_ns if (phase, begin_ns) in self._entries else 0)
                stays.append((key, stay))
                if begin_ns < window.start_ns == self._start_ns:
                    self._entry(key, window).add_marker(self._first_pids.get(process_id))
        stays += self._stays_without_spans(list(_gaps((stay for _, stay in stays), window)), window)
        for key, stay in sorted(stays, key=lambda item: item[1].end_ns):
            entry = self._entry(key, window)
            entry.add_stay(stay, window)
            if stay.begin_ns == self._start_ns:
                entry.entries = max(1, entry.entries)

    def _stays_without_spans(self, gaps: list[Stay], window: Window) -> list[tuple[_Key, Stay]]:
        """Merged occurrences lie somewhere in the gaps. What they leave is the initial phase's."""
        wall_ns: Counter[_Key] = Counter()
        for phase, merged_ns in window.accounts.merged_walls_ns():
            wall_ns[phase, 0] += merged_ns
        unmarked_ns = sum(gap.end_ns - gap.begin_ns for gap in gaps) - wall_ns.total()
        if unmarked_ns > 0:
            wall_ns[self._initial] += unmarked_ns
        gaps = gaps or [Stay(window.start_ns, window.end_ns)]
        gaps_ns = sum(gap.wall_ns for gap in gaps)
        return [
            (key, gap._replace(share=own_ns / gaps_ns))
            for key, own_ns in wall_ns.items()
            for gap in gaps
            if gap.wall_ns
        ]

    def _share_gauges(self, until_ns: int) -> None:
        needed_from_ns = until_ns
        for entry in self._entries.values():
            stays = entry.unshared_stays
            while stays and stays[0].end_ns <= until_ns:
                entry.gauges.add(stays.popleft(), self._history)
            needed_from_ns = min([needed_from_ns, *(stay.begin_ns for stay in stays)])
        self._history.forget_before(needed_from_ns)

    def _keys_by_end(self) -> list[_Key]:
        return sorted(self._entries, key=lambda key: self._entries[key].end_ns)

    def _whole_keys(self, window: Window, settled_ns: int) -> list[_Key]:
        keys = []
        for key in self._keys_by_end():
            entry = self._entries[key]
            is_leftover = not (entry.wall_ns or entry.entries)
            if is_leftover or (self._hold_initial and key == self._initial):
                continue
            if (
                entry.active_until_ns <= window.start_ns
                and entry.worked_until_ns <= settled_ns
                and not entry.unshared_stays
            ):
                keys.append(key)
            elif entry.late_windows <= _LATE_WINDOWS:
                break  # those that ended later wait their turn
        return keys

    def _give_out(self, keys: list[_Key]) -> list[Occurrence]:
        entries = [(key, self._entries.pop(key)) for key in keys]
        # The moment between a target's exit and the end of the trace is no phase.
        return [
            self._occurrence(key, entry)
            for key, entry in entries
            if entry.entries or any(entry.tally.sums) or entry.wall_ns >= _SETTLING_NS
        ]

    def _basis(self, entry: _Entry) -> Basis | None:
        if self._setup.energy == "off" or entry.lost_energy:
            return None
        if self._sensor_has_moved:
            return "measured"
        return "estimated" if self._setup.energy == "auto" else None

    def _occurrence(self, key: _Key, entry: _Entry) -> Occurrence:
        phase, marked_ns = key
        basis = self._basis(entry)
        return Occurrence(
            phase,
            marked_ns,
            next(iter(entry.pids)) if len(entry.pids) == 1 else None,
            entry.entries,
            entry.begin_ns - (self._start_ns or 0),
            round(entry.wall_ns),
            entry.tally.metrics(self._setup, basis),
            basis,
            entry.tally.cpu_ns - entry.system_ns,
            entry.system_ns,
            entry.gauges.totals(),
            entry.gauges.levels(),
            entry.gauges.nearby_levels(),
            self._setup.gpus,
        )
