"""When each phase ran, in bounded memory."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import groupby

from jtrace.model.accounts import OTHER
from jtrace.model.meters import Slot
from jtrace.model.phase_table import wall_ns_by_phase
from jtrace.model.window import Window

# A cell is one phase in one slot.
MAX_CELLS = 2000
_MIN_CELLS_PER_PHASE = 4
_FIRST_GRAIN_NS = 1_000_000


def slots_of(window: Window, initial_phase: str) -> list[Slot]:
    """They tile the window, and agree with the phases' wall times."""
    if not window.spans or window.accounts.merged_walls_ns():
        return [Slot(window.start_ns, window.end_ns, wall_ns_by_phase(window, initial_phase))]
    edges = [(window.end_ns, 0, initial_phase)]
    for span in window.spans:
        begin_ns, end_ns = max(span.begin_ns, window.start_ns), min(span.end_ns, window.end_ns)
        if begin_ns < end_ns:
            edges += [(begin_ns, 1, span.phase), (end_ns, -1, span.phase)]
    slots, reached_ns = [], window.start_ns
    processes_in: Counter[str] = Counter()
    for time_ns, changes in groupby(sorted(edges), key=lambda edge: edge[0]):
        if time_ns > reached_ns:
            walls = dict.fromkeys(processes_in or [initial_phase], time_ns - reached_ns)
            slots.append(Slot(reached_ns, time_ns, walls))
            reached_ns = time_ns
        for _, change, phase in changes:
            processes_in[phase] += change
            if not processes_in[phase]:
                del processes_in[phase]
    return slots


def _is_exact(slot: Slot) -> bool:
    """Whether each of its phases lasted throughout."""
    return all(wall_ns == slot.end_ns - slot.begin_ns for wall_ns in slot.wall_ns.values())


def _continues(first: Slot, second: Slot) -> bool:
    is_same = first.end_ns == second.begin_ns and first.wall_ns.keys() == second.wall_ns.keys()
    return is_same and _is_exact(first) and _is_exact(second)


def _joined(slots: Sequence[Slot]) -> Slot:
    if len(slots) == 1:
        return slots[0]
    walls: Counter[str] = Counter()
    for slot in slots:
        walls.update(slot.wall_ns)
    return Slot(slots[0].begin_ns, slots[-1].end_ns, dict(walls))


class Timeline:
    """Once it is full, brief neighbours join: wall times stay whole, but their order is lost."""

    def __init__(self, detail: int = 1) -> None:
        self._slots: list[Slot] = []
        self._cells = 0
        self._max_cells = MAX_CELLS * detail

    def extend(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            if slot.begin_ns >= slot.end_ns:
                continue
            if self._slots and _continues(self._slots[-1], slot):
                self._slots[-1] = _joined([self._slots[-1], slot])
            else:
                self._slots.append(slot)
                self._cells += len(slot.wall_ns)
        if self._cells > self._max_cells:
            self._coarsen()

    def _coarsen(self) -> None:
        phases = {phase for slot in self._slots for phase in slot.wall_ns}
        self._max_cells = max(self._max_cells, _MIN_CELLS_PER_PHASE * len(phases))
        span_ns = self._slots[-1].end_ns - self._slots[0].begin_ns
        grain_ns = max(_FIRST_GRAIN_NS, span_ns // self._max_cells)
        while self._cells > self._max_cells // 2:
            groups: list[list[Slot]] = []
            for slot in self._slots:
                # A damaged recording leaves holes, which stay unless there are too many of them.
                adjoins = groups and (groups[-1][-1].end_ns == slot.begin_ns or grain_ns > span_ns)
                if adjoins and slot.end_ns - groups[-1][0].begin_ns <= grain_ns:
                    groups[-1].append(slot)
                else:
                    groups.append([slot])
            self._slots = [_joined(group) for group in groups]
            self._cells = sum(len(slot.wall_ns) for slot in self._slots)
            grain_ns *= 2

    def merge_phases(self, names: Container[str]) -> None:
        """From now on, those are (other)."""
        for index, slot in enumerate(self._slots):
            walls: Counter[str] = Counter()
            for phase, wall_ns in slot.wall_ns.items():
                walls[OTHER if phase in names else phase] += wall_ns
            longest_ns = slot.end_ns - slot.begin_ns
            capped = {phase: min(wall_ns, longest_ns) for phase, wall_ns in walls.items()}
            self._slots[index] = slot._replace(wall_ns=capped)
        self._cells = sum(len(slot.wall_ns) for slot in self._slots)

    def take_until(self, time_ns: int) -> list[Slot]:
        """Removes what lies before that time, cutting a slot in two if need be."""
        taken = [slot for slot in self._slots if slot.begin_ns < time_ns]
        del self._slots[: len(taken)]
        if taken and taken[-1].end_ns > time_ns:
            begin_ns, end_ns, walls = taken.pop()
            before = {
                p: ns * (time_ns - begin_ns) // (end_ns - begin_ns) for p, ns in walls.items()
            }
            taken.append(Slot(begin_ns, time_ns, before))
            self._slots.insert(0, Slot(time_ns, end_ns, {p: walls[p] - before[p] for p in walls}))
        if taken:
            self._cells = sum(len(slot.wall_ns) for slot in self._slots)
        return taken

    def slots(self, origin_ns: int = 0) -> tuple[Slot, ...]:
        return tuple(Slot(b - origin_ns, e - origin_ns, walls) for b, e, walls in self._slots)


def count_stays(slots: Iterable[Slot]) -> dict[str, int]:
    """How many separate stretches each phase took, for the phases where that is still known."""
    stays: Counter[str] = Counter()
    blurred: set[str] = set()
    earlier: Iterable[str] = ()
    for slot in slots:
        stays.update(phase for phase in slot.wall_ns if phase not in earlier)
        earlier = slot.wall_ns
        if not _is_exact(slot):
            blurred.update(slot.wall_ns)
    return {phase: count for phase, count in stays.items() if phase not in blurred}
