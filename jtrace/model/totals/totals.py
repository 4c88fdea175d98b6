"""Summing steps by cgroup and by phase. Nothing is kept of processes, or of the past."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from jtrace.model.accounts import CPU, FIRST_COUNTER, Accounts, Owner
from jtrace.model.attribute import MAX_WAIT_NS, Charges
from jtrace.model.gpu_slice import GpuSlice
from jtrace.model.settings import Setup
from jtrace.model.step import Step
from jtrace.model.totals import metrics
from jtrace.model.totals.hardware import BoardEnergy, CpuEnergy, MeterEnergy
from jtrace.model.totals.limits import Limits
from jtrace.model.totals.metrics import Column, Snapshot, WorkMetrics, single
from jtrace.model.totals.series_table import SeriesTable, Sums
from jtrace.model.weights import column_of
from jtrace.model.window import UNMARKED_PHASES, CgroupName, Window

_DIRECTIONS = ("receive", "transmit")
# A counter that first appears above 0 shows no increase, so these are there from the start.
_EXPECTED_LOSSES = (
    "accounts",
    "tasks",
    "events",
    "phase_names",
    "energy_readings",
    "energy_resets",
)


class Totals:
    """`exists` tells whether there still is a cgroup at a path."""

    def __init__(
        self, setup: Setup, limits: Limits, start_ns: int, exists: Callable[[str], bool]
    ) -> None:
        self._setup = setup
        self._exists = exists
        self._start_ns = self._end_ns = start_ns
        self.unix_offset_ns = setup.unix_offset_ns
        """Update it when the clock is set, as it is soon after a boot."""
        self._born_ns = born_ns = self._unix_ns(start_ns)
        lifetime_ns = round(limits.lifetime_s * 1e9)
        self._cgroups = SeriesTable(("cgroup", "workload"), limits.cgroups, lifetime_ns, born_ns)
        self._phases = SeriesTable(
            ("cgroup", "workload", "phase"), limits.phases, lifetime_ns, born_ns
        )
        self._energy = CpuEnergy(setup)
        self._boards = {gpu.uuid: BoardEnergy(gpu) for gpu in setup.gpus}
        self._meters: dict[str, MeterEnergy] = {}
        self._recent_names: deque[tuple[int, Mapping[str, CgroupName]]] = deque()
        self._cpu_ns = 0
        self._coverage: dict[str, float] = {}
        self.lost: Counter[str] = Counter(dict.fromkeys(_EXPECTED_LOSSES, 0))

    def _unix_ns(self, time_ns: int) -> int:
        return time_ns + self.unix_offset_ns

    def add(self, step: Step) -> None:
        window, attribution, _ = step
        self._remember_names(window)
        self._energy.add(window, attribution)
        self._add_losses(window)
        self._cpu_ns += sum(column_of(window, CPU))
        for charges in attribution.charges:
            self._add_charges(charges, window, is_measured=attribution.sensor_has_moved)
        for piece in attribution.gpu_slices:
            if not piece.warm_up:
                self._add_gpu_slice(piece, window)
        self._add_traffic(window)
        for news in window.meters:
            if news.meter.name not in self._meters:
                self._meters[news.meter.name] = MeterEnergy(news, window.start_ns)
            self._meters[news.meter.name].add(news)
        self._end_ns = window.end_ns
        self._cgroups.abandon(set(window.removed_cgroups))
        processes = (owner.process for owner in window.accounts.owners)
        self._phases.abandon({process.id for process in processes if process.exited})
        for table in (self._cgroups, self._phases):
            table.end_window(window.end_ns, self._exists)

    def _remember_names(self, window: Window) -> None:
        """For as long as a slow sensor may take to pay for the work."""
        recent = self._recent_names
        recent.appendleft((window.end_ns, window.cgroup_names))
        while recent[-1][0] < window.start_ns - MAX_WAIT_NS:
            recent.pop()

    def _earlier_workload(self, cgroup: str) -> str:
        for _, names in self._recent_names:
            if name := names.get(cgroup):
                return name.workload
        return cgroup

    def _add_losses(self, window: Window) -> None:
        self.lost.update(window.lost)
        for reading in window.readings:
            if reading.was_reset:
                self.lost["energy_resets"] += 1
            elif reading.energy_uj is None:
                self.lost["energy_readings"] += 1

    def _add_charges(self, charges: Charges, window: Window, *, is_measured: bool) -> None:
        accounts = charges.accounts
        amounts: dict[Hashable, Sequence[int]] = {"cpu": accounts.column(CPU)}
        if is_measured or self._setup.domains:
            amounts["measured"] = charges.measured_uj
        if not is_measured:
            amounts["estimated"] = charges.estimated_uj
        if accounts is window.accounts:
            amounts.update(self._event_counts(accounts))
        self._charge(accounts.owners, amounts, window)

    def _event_counts(self, accounts: Accounts) -> Iterator[tuple[Hashable, Sequence[int]]]:
        """Scaled by the whole window: a short stay may have missed the event's turn altogether."""
        for index, event in enumerate(self._setup.counted_events):
            first = FIRST_COUNTER + 3 * index
            counts, share = accounts.column(first), 1.0
            if not accounts.are_equal(first + 1, first + 2):
                enabled_ns, running_ns = (sum(accounts.column(first + at)) for at in (1, 2))
                share = running_ns / enabled_ns if running_ns < enabled_ns else 1.0
                counts = [round(count / share) for count in counts] if share else counts
            if share or event in self._coverage:
                self._coverage[event] = share
                yield ("event", event), counts

    def _add_gpu_slice(self, piece: GpuSlice, window: Window) -> None:
        self._boards[piece.uuid].add(piece)
        if piece.was_reset:
            self.lost["gpu_resets"] += 1
        owners = [account.owner for account, _ in piece.charges]
        self._charge(owners, {("gpu", piece.uuid): [uj for _, uj in piece.charges]}, window)

    def _add_traffic(self, window: Window) -> None:
        moved = [each for each in window.traffic if each.rx_bytes or each.tx_bytes]
        rows = self._rows((each.cgroup for each in moved), window)
        received, sent = [each.rx_bytes for each in moved], [each.tx_bytes for each in moved]
        indexes = self._cgroups.find(rows, received, self._unix_ns(window.start_ns))
        for direction, amounts in zip(_DIRECTIONS, (received, sent), strict=True):
            self._cgroups.add(direction, indexes, amounts)

    def _rows(self, cgroups: Iterable[str], window: Window) -> list[tuple[str, str]]:
        names = window.cgroup_names
        return [
            (path, names[path].workload if path in names else self._earlier_workload(path))
            for path in cgroups
        ]

    def _charge(
        self, owners: Sequence[Owner], amounts: Mapping[Hashable, Sequence[int]], window: Window
    ) -> None:
        born_ns, worth = self._unix_ns(window.start_ns), next(iter(amounts.values()))
        rows = self._rows(map(attrgetter("cgroup"), owners), window)
        indexes = self._cgroups.find(rows, worth, born_ns)
        for key, column in amounts.items():
            self._cgroups.add(key, indexes, column)
        if marked := [at for at, owner in enumerate(owners) if owner.phase not in UNMARKED_PHASES]:
            phases = [(*rows[at], owners[at].phase) for at in marked]
            programs = [(owners[at].process.name, owners[at].process.id) for at in marked]
            indexes = self._phases.find(phases, [worth[at] for at in marked], born_ns, programs)
            for key, column in amounts.items():
                self._phases.add(key, indexes, [column[at] for at in marked])

    def _work_columns(self, table: Sums, of: WorkMetrics) -> Iterator[Column]:
        yield table.column(of.cpu, "cpu")
        if basis := self._energy.basis:
            yield table.column(of.energy, basis, basis=basis)
        for event in self._coverage:
            yield table.column(of.events, ("event", event), event=event)
        for uuid, board in self._boards.items():
            if board.is_known(self._end_ns):
                labels = {"gpu": str(board.gpu.number), "basis": "measured"}
                yield table.column(of.gpu_energy, ("gpu", uuid), **labels)._replace(is_sparse=True)

    def _columns(self, cgroups: Sums, phases: Sums) -> Iterator[Column]:
        yield from self._work_columns(cgroups, metrics.OF_CGROUPS)
        yield from self._work_columns(phases, metrics.OF_PHASES)
        for direction in _DIRECTIONS:
            column = cgroups.column(metrics.NETWORK, direction, direction=direction)
            yield column._replace(is_sparse=True)
        yield single(metrics.MACHINE_CPU, self._cpu_ns)
        yield single(metrics.SAMPLED, self._end_ns - self._start_ns)
        yield from self._energy.columns()
        for board in self._boards.values():
            yield from board.columns(self._end_ns)
        for meter in self._meters.values():
            yield from meter.columns(self._end_ns)
        for event, share in self._coverage.items():
            yield single(metrics.EVENT_COVERAGE, share, event=event)
        for kind, count in self.lost.items():
            yield single(metrics.LOST, count, kind=kind)
        for name, table in (("cgroup", self._cgroups), ("phase", self._phases)):
            yield single(metrics.LOST, table.spills, kind=f"{name}_rows")
            yield single(metrics.ROWS, len(table), table=name)
            yield single(metrics.ROW_LIMIT, table.limit, table=name)

    def snapshot(self, *more: Column, was_last_read: bool = True) -> Snapshot:
        """`was_last_read` tells whether the snapshot before this one was scraped or pushed."""
        cgroups = self._cgroups.publish(was_last_read=was_last_read)
        phases = self._phases.publish(was_last_read=was_last_read)
        columns = (*self._columns(cgroups, phases), *more)
        return Snapshot(self._born_ns, self._unix_ns(self._end_ns), columns)
