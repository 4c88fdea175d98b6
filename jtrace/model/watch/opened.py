"""A closer look at one process, from the time that a view opened it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jtrace.model.attribute import Charges
from jtrace.model.folding import Folder
from jtrace.model.report import Metrics, ProcessRow, ZoneRow
from jtrace.model.settings import Setup
from jtrace.model.step import Step
from jtrace.model.tally import Basis, Tally
from jtrace.model.window import Window
from jtrace.model.zone_table import ZoneTable

_MAX_ENDED_THREADS = 1000
_MAX_PATHS = 20_000


class Stay(NamedTuple):
    phase: str
    begin_s: float
    end_s: float


class Parts(NamedTuple):
    wall_s: float
    open_s: float
    """The part of it in which threads were told apart. In a replay, that may be none."""
    threads: Mapping[int, Metrics]
    zones: Sequence[ZoneRow]


class Opened(NamedTuple):
    process: ProcessRow
    thread_names: Mapping[int, str]
    living_threads: frozenset[int]
    latest: Parts
    so_far: Parts
    shares_zones: bool
    """Other processes ran the same zones, and their spans are in the counts and wall times."""
    stays: Sequence[Stay] = ()


class _Sums:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.wall_ns = self.open_ns = 0
        self.threads: defaultdict[int, Tally] = defaultdict(Tally)
        self.zones = ZoneTable(setup)

    def parts(self, basis: Basis | None) -> Parts:
        threads = {key: tally.metrics(self._setup, basis) for key, tally in self.threads.items()}
        return Parts(self.wall_ns / 1e9, self.open_ns / 1e9, threads, self.zones.rows(basis))


def _selected(charges: Charges, process_id: int) -> Charges:
    own = [i for i, owner in enumerate(charges.accounts.owners) if owner.process.id == process_id]
    return Charges(
        charges.accounts.select(own), *([column[i] for i in own] for column in charges[1:])
    )


class OpenedProcess:
    def __init__(self, setup: Setup, process_id: int) -> None:
        self.id = process_id
        self._setup = setup
        self._so_far, self._under_way, self._latest = (_Sums(setup) for _ in range(3))
        self._names: dict[int, str] = {}
        self._living: frozenset[int] = frozenset()
        self._paths: set[tuple[str, ...]] = set()
        self._shares_zones = False

    def add(self, step: Step) -> None:
        folder, both = Folder(), (self._so_far, self._under_way)
        was_open = step.window.opened_id == self.id
        for charges in step.attribution.charges:
            folder.add(_selected(charges, self.id))
        for owner, tally, *_ in folder.folded():
            self._paths.update(owner.zone[:depth] for depth in range(1, len(owner.zone) + 1))
            was_open |= bool(owner.thread)
            for sums in both:
                sums.zones.add(owner.zone, tally)
                if owner.thread:
                    sums.threads[owner.thread].add(tally)
        for sums in both:
            sums.open_ns += step.window.duration_ns * was_open
        self._add_window(step.window, both)

    def _add_window(self, window: Window, both: Iterable[_Sums]) -> None:
        self._shares_zones |= bool(self._paths) and any(
            owner.zone in self._paths and owner.process.id != self.id
            for owner in window.accounts.owners
        )
        spans = tuple(group for group in window.zone_spans if group.path in self._paths)
        for sums in both:
            sums.wall_ns += window.duration_ns
            sums.zones.add_window(Window(0, 0, zone_spans=spans))
        if window.opened_id == self.id and window.threads:
            self._living = frozenset(thread.id for thread in window.threads)
            self._names.update(window.threads)

    def end_interval(self) -> None:
        self._latest, self._under_way = self._under_way, _Sums(self._setup)
        if len(self._paths) > _MAX_PATHS:  # those still in use come back with the next window
            self._paths.clear()
        threads = self._so_far.threads
        ended = (self._names.keys() | threads.keys()) - self._living - self._latest.threads.keys()
        by_cost = sorted(ended, key=lambda key: threads[key].cpu_ns if key in threads else 0)
        for thread in by_cost[:-_MAX_ENDED_THREADS]:
            threads.pop(thread, None)
            self._names.pop(thread, None)

    def view(self, process: ProcessRow, basis: Basis | None) -> Opened:
        latest, so_far = self._latest.parts(basis), self._so_far.parts(basis)
        return Opened(process, dict(self._names), self._living, latest, so_far, self._shares_zones)
