"""Phases over a trace: their order, their wall time and what was used in them."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from jtrace.model.accounts import OTHER
from jtrace.model.attribute import Attribution
from jtrace.model.report import PhaseRow
from jtrace.model.settings import Setup
from jtrace.model.tally import Basis, Tally
from jtrace.model.window import Window

MAX_PHASES = 10_000


def _covered_ns(intervals: Iterable[tuple[int, int]]) -> int:
    covered_ns, reached_ns = 0, 0
    for begin_ns, end_ns in sorted(intervals):
        covered_ns += max(0, end_ns - max(begin_ns, reached_ns))
        reached_ns = max(reached_ns, end_ns)
    return covered_ns


def wall_ns_by_phase(window: Window, initial_phase: str) -> dict[str, int]:
    """The time in which at least one marking process was in each phase, earliest phase first.

    The initial phase has the time in which no process was in a marked one.
    """
    if not (window.spans or window.accounts.merged_walls_ns()):
        return {initial_phase: window.duration_ns} if window.duration_ns > 0 else {}
    stays = defaultdict(list)
    for span in sorted(window.spans, key=lambda span: span.begin_ns):
        begin_ns, end_ns = max(span.begin_ns, window.start_ns), min(span.end_ns, window.end_ns)
        if begin_ns < end_ns:
            stays[span.phase].append((begin_ns, end_ns))
    walls = defaultdict(int, {phase: _covered_ns(stay) for phase, stay in stays.items()})
    unmarked_ns = window.duration_ns - _covered_ns(s for stay in stays.values() for s in stay)
    for phase, merged_ns in window.accounts.merged_walls_ns():
        walls[phase] += merged_ns
        unmarked_ns -= merged_ns
    if unmarked_ns > 0:
        walls[initial_phase] += unmarked_ns
    return {phase: min(wall_ns, window.duration_ns) for phase, wall_ns in walls.items()}


class _Phase:
    def __init__(self) -> None:
        self.tally = Tally()
        self.occurrences = 0
        self.wall_ns = 0
        self.machine_uj = {"measured": 0.0, "estimated": 0.0}

    def absorb(self, other: "_Phase") -> None:
        self.tally.add(other.tally)
        self.occurrences += other.occurrences
        self.wall_ns += other.wall_ns
        for basis, energy_uj in other.machine_uj.items():
            self.machine_uj[basis] += energy_uj


class PhaseTable:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._phases: defaultdict[str, _Phase] = defaultdict(
            _Phase, {setup.initial_phase: _Phase()}
        )
        self._is_first_window = True
        # A sensor that is slower than the windows pays for several of them at once.
        self._unpaid_wall_ns: defaultdict[str, int] = defaultdict(int)
        self._unpaid_ns = 0
        self._traced_ns = 0

    def add_window(self, window: Window, attribution: Attribution) -> None:
        for name, wall_ns in wall_ns_by_phase(window, self._setup.initial_phase).items():
            phase = self._phases[name]
            phase.wall_ns += wall_ns
            share = wall_ns / window.duration_ns if window.duration_ns else 0
            phase.machine_uj["estimated"] += attribution.estimated.machine_uj * share
            self._unpaid_wall_ns[name] += wall_ns
        self._unpaid_ns += window.duration_ns
        self._traced_ns += window.duration_ns
        if attribution.measured.machine_uj and self._unpaid_ns:
            for name, wall_ns in self._unpaid_wall_ns.items():
                share = wall_ns / self._unpaid_ns
                self._phases[name].machine_uj["measured"] += attribution.measured.machine_uj * share
            self._unpaid_wall_ns.clear()
            self._unpaid_ns = 0

        if self._is_first_window:
            self._is_first_window = False
            under_way = {s[:3] for s in window.spans if s.begin_ns < window.start_ns < s.end_ns}
            for _, name, _ in under_way:
                self._phases[name].occurrences += 1

    def add(self, name: str, tally: Tally, marks: int = 0) -> None:
        phase = self._phases[name]
        phase.tally.add(tally)
        phase.occurrences += marks

    def trim(self, under_way: Collection[str]) -> set[str]:
        """Once full, it merges the cheaper half of its phases into (other). Returns those."""
        if len(self._phases) <= MAX_PHASES:
            return set()
        spared = {OTHER, self._setup.initial_phase, *under_way}
        costs = {n: p.tally.cpu_ns + p.wall_ns for n, p in self._phases.items() if n not in spared}
        merged = sorted(costs, key=costs.__getitem__)[: len(self._phases) - MAX_PHASES // 2]
        other = self._phases[OTHER]
        for name in merged:
            other.absorb(self._phases.pop(name))
            self._unpaid_wall_ns[OTHER] += self._unpaid_wall_ns.pop(name, 0)
        # Their stays may have overlapped.
        self._unpaid_wall_ns[OTHER] = min(self._unpaid_wall_ns[OTHER], self._unpaid_ns)
        if other.wall_ns > self._traced_ns:
            share = self._traced_ns / other.wall_ns
            other.machine_uj = {basis: uj * share for basis, uj in other.machine_uj.items()}
            other.wall_ns = self._traced_ns
        return set(merged)

    def rows(self, basis: Basis | None) -> tuple[PhaseRow, ...]:
        return tuple(
            PhaseRow(
                name,
                max(1, phase.occurrences),
                phase.wall_ns / 1e9,
                round(phase.machine_uj[basis]) / 1e6 if basis else None,
                phase.tally.metrics(self._setup, basis, knows_gpu=bool(self._setup.gpus)),
            )
            for name, phase in self._phases.items()
            if phase.wall_ns or phase.occurrences or any(phase.tally.sums) or phase.tally.gpu_uj
        )
