"""Stacks over a trace, in bounded memory.

What a process used in a phase is known exactly. Its samples only say how that divides.
"""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from jtrace.model.accounts import OTHER, Owner
from jtrace.model.attribute import share_out
from jtrace.model.report import Report
from jtrace.model.settings import Sampling, Setup
from jtrace.model.stack_notes import LOSS_NOTES, stack_notes
from jtrace.model.stacks import NOT_SAMPLED, RARE, Frame, StackRow
from jtrace.model.tally import Basis, Tally
from jtrace.model.window import Sample

MAX_STACKS = 40_000
MAX_OWN_GROUPS = 500
MAX_MERGED_GROUPS = 2000

_Key = tuple[str, tuple[Frame, ...]]


class _Group:
    """One process in one phase, or all those of one name."""

    __slots__ = ("events", "known_rows", "name", "phase", "pid", "samples", "tally")

    def __init__(self, phase: str, name: str, pid: int | None) -> None:
        self.phase, self.name, self.pid = phase, name, pid
        self.tally = Tally()
        self.samples: Counter[_Key] = Counter()
        self.events: Counter[_Key] = Counter()
        # Kept until they change: a live view asks each second, and most processes sleep.
        self.known_rows: dict[Basis | None, list[StackRow]] = {}

    def absorb(self, other: "_Group") -> None:
        self.known_rows.clear()
        self.tally.add(other.tally)
        self.samples.update(other.samples)
        self.events.update(other.events)

    def move(self, key: _Key, frames: tuple[Frame, ...]) -> None:
        self.known_rows.clear()
        samples, events = self.samples.pop(key), self.events.pop(key)
        self.samples[key[0], frames] += samples
        self.events[key[0], frames] += events

    def rows(self, time_event: str, setup: Setup, basis: Basis | None) -> list[StackRow]:
        if basis not in self.known_rows:
            self.known_rows[basis] = list(self._spread(time_event, setup, basis))
        return self.known_rows[basis]

    def _spread(self, time_event: str, setup: Setup, basis: Basis | None) -> Iterator[StackRow]:
        who = self.phase, self.name, self.pid
        timed = [key for key in self.samples if key[0] == time_event]
        cpu_ns = self.tally.cpu_ns
        energy_uj = round(1e6 * (self.tally.metrics(setup, basis).energy_j or 0))
        if not timed and (cpu_ns or energy_uj):
            timed = [(time_event, (NOT_SAMPLED,))]
        weights = [self.events[key] or 1 for key in timed]
        shares = zip(timed, share_out(cpu_ns, weights), share_out(energy_uj, weights), strict=True)
        for key, own_ns, own_uj in shares:
            costs = own_ns / 1e9, own_uj / 1e6 if basis else None
            yield StackRow(*who, key[1], time_event, self.samples[key], self.events[key], *costs)
        for key, samples in self.samples.items():
            if key[0] != time_event:
                yield StackRow(*who, key[1], key[0], samples, self.events[key], None, None)


class StackTable:
    def __init__(self, setup: Setup, sampling: Sampling) -> None:
        self._setup = setup
        self._sampling = sampling
        self._own: dict[tuple[str, int], _Group] = {}
        self._merged: dict[tuple[str, str], _Group] = {}
        self._frames: dict[Frame, Frame] = {}
        self._stacks = 0
        self._merged_samples = 0

    def _group(self, phase: str, process_id: int, name: str, pid: int | None) -> _Group:
        if (group := self._own.get((phase, process_id))) is None:
            group = self._own[phase, process_id] = _Group(phase, name, pid)
        group.known_rows.clear()
        return group

    def add_usage(self, owner: Owner, tally: Tally) -> None:
        process = owner.process
        group = self._group(owner.phase, process.id, process.name, process.pid)
        group.name = process.name or group.name
        group.tally.add(tally)

    def add_samples(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            group = self._group(sample.phase, sample.process_id, sample.process, sample.pid)
            if (key := (sample.event, sample.frames)) not in group.samples:
                # Each window brings its own copies of the names.
                key = sample.event, tuple(map(self._frames.setdefault, key[1], key[1]))
                self._stacks += 1
            group.samples[key] += sample.samples
            group.events[key] += sample.events

    @property
    def is_full(self) -> bool:
        return self._stacks > MAX_STACKS or len(self._own) > 8 * MAX_OWN_GROUPS

    def _groups(self) -> list[_Group]:
        return [*self._own.values(), *self._merged.values()]

    def trim(self) -> None:
        """Call it when the usage of all samples so far has been added."""
        by_cost = sorted(self._own, key=lambda key: (-self._own[key].tally.cpu_ns, key))
        for key in by_cost[MAX_OWN_GROUPS:]:
            self._merge(self._own.pop(key))
        if self._stacks > MAX_STACKS:
            self._merge_rare_stacks()

    def merge_phases(self, names: Container[str]) -> None:
        """From now on, those are (other)."""
        groups = [group for group in self._groups() if group.phase in names]
        self._own = {key: group for key, group in self._own.items() if group.phase not in names}
        self._merged = {key: each for key, each in self._merged.items() if each.phase not in names}
        for group in groups:
            group.phase = OTHER
            self._merge(group)

    def _merge(self, group: _Group) -> None:
        key = group.phase, group.name
        if key not in self._merged and len(self._merged) >= MAX_MERGED_GROUPS:
            key = group.phase, OTHER
        self._merged.setdefault(key, _Group(*key, None)).absorb(group)

    def _rarest(self, kept: int, *, are_merged: bool) -> list[tuple[_Group, _Key]]:
        stacks = [
            (group, key)
            for group in self._groups()
            for key in group.samples
            if (key[1][0] == RARE) == are_merged
        ]
        return sorted(stacks, key=lambda stack: -stack[0].samples[stack[1]])[kept:]

    def _merge_rare_stacks(self) -> None:
        """They keep their innermost frame while there is room, so that self figures stay right."""
        for group, key in self._rarest(MAX_STACKS // 2, are_merged=False):
            self._merged_samples += group.samples[key]
            group.move(key, (RARE, key[1][-1]))
        for group, key in self._rarest(MAX_STACKS // 4, are_merged=True):
            group.move(key, (RARE,))
        stacks = [frames for group in self._groups() for _, frames in group.samples]
        self._frames = {frame: frame for frames in stacks for frame in frames}
        self._stacks = min(len(stacks), MAX_STACKS * 3 // 4)

    def complete(self, report: Report, basis: Basis | None) -> Report:
        groups = sorted(
            self._groups(), key=lambda g: (-g.tally.cpu_ns, g.phase, g.name, g.pid or 0)
        )
        event = self._sampling.events[0]
        rows = tuple(row for group in groups for row in group.rows(event, self._setup, basis))
        lost = {
            **dict.fromkeys(LOSS_NOTES, 0),
            **report.lost,
            "stack_callers": self._merged_samples,
        }
        notes = [note for kind, note in LOSS_NOTES.items() if lost[kind]]
        return report._replace(
            sampling=self._sampling,
            stacks=rows,
            lost=lost,
            notes=(*report.notes, *notes, *stack_notes(rows)),
        )
