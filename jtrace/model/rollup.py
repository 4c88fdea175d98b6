"""Summing windows into a report. Every table is fed the same rows, so they agree."""

from collections import Counter
from collections.abc import Iterable, Sequence

from jtrace.model.accounts import CPU
from jtrace.model.attribute import Attribution
from jtrace.model.cgroup_table import MAX_CGROUPS, CgroupTable
from jtrace.model.conditions import Conditions
from jtrace.model.energy_table import EnergyTable
from jtrace.model.folding import Folder
from jtrace.model.gpu_table import GpuTable
from jtrace.model.history import History
from jtrace.model.loss_notes import LOSS_NOTES, RARE_LOSS_NOTES
from jtrace.model.meter_table import MeterTable, coverage_notes
from jtrace.model.phase_table import PhaseTable
from jtrace.model.process_table import ProcessTable
from jtrace.model.report import Metrics, Report, ZoneRow
from jtrace.model.settings import Setup
from jtrace.model.step import Step
from jtrace.model.tally import Tally
from jtrace.model.timeline import Timeline, slots_of
from jtrace.model.tree_wide import without_apportioned_counts
from jtrace.model.window import Sample, Span, Window, ZoneOrigin
from jtrace.model.zone_table import MAX_MARKER_SHARE, ZoneTable

MAX_NOTES = 50


class Rollup:
    """With `list_sleepers`, processes that were there at the start are listed even if idle."""

    def __init__(self, setup: Setup, *, list_sleepers: bool = False, detail: int = 1) -> None:
        self._setup = setup
        self._list_sleepers = list_sleepers
        self._folder = Folder()
        self._total = Tally()
        self._phases = PhaseTable(setup)
        self._zones = ZoneTable(setup)
        self._processes = ProcessTable(setup)
        self._cgroups = CgroupTable(setup)
        self._energy = EnergyTable(setup)
        self._gpus = GpuTable(setup.gpus)
        self._timeline = Timeline(detail)
        self._history = History(setup, detail)
        self._meters = MeterTable()
        self._conditions = Conditions()
        self._lost = Counter(dict.fromkeys(LOSS_NOTES, 0))
        self._stacks = None
        if setup.sampling:
            from jtrace.model.stack_table import StackTable  # on use: start-up has no time to spare

            self._stacks = StackTable(setup, setup.sampling)
        self._notes = dict.fromkeys(setup.notes)
        self._start_ns: int | None = None
        self._end_ns = self._missing_ns = 0
        self._last_spans: Sequence[Span] = ()

    def add_context(self, window: Window) -> None:
        """From a window that is not counted."""
        self._add_notes(window)
        self._zones.add_window(window._replace(zone_spans=()))

    def _add_notes(self, window: Window) -> None:
        for note in window.notes:
            if note in self._notes or len(self._notes) < MAX_NOTES:
                self._notes[note] = None
            else:
                self._lost["notes"] += 1

    def add(self, step: Step) -> None:
        window, attribution, _ = step
        self._add_notes(window)
        self._end_ns, self._last_spans = window.end_ns, window.spans
        self._zones.add_window(window)
        self._cgroups.add_window(window)
        if window.is_missing:
            self._lost.update(window.lost)
            self._missing_ns += 0 if self._start_ns is None else window.duration_ns
            self._add_gpus(window, attribution)  # of the windows before it
        if window.warm_up:
            self._add_sleepers(window)
            return
        if self._start_ns is None:
            self._start_ns = window.start_ns
        self._lost.update(window.lost)
        self._energy.add(window, attribution)
        self._phases.add_window(window, attribution)
        slots = slots_of(window, self._setup.initial_phase)
        self._timeline.extend(slots)
        self._meters.add(window.meters, slots)
        self._conditions.add(window)
        self._add_gpus(window, attribution)
        self._history.add(window, attribution, sum(window.accounts.column(CPU)))
        for charges in attribution.charges:
            self._folder.add(charges)
        self.add_samples(window.samples)

    def add_samples(self, samples: Sequence[Sample]) -> None:
        """Apart from `add`, for those that came after the last window that counts."""
        if self._stacks:
            self._stacks.add_samples(samples)
        if self._folder.is_full or self._cgroups.is_full or (self._stacks and self._stacks.is_full):
            self.fold()

    def fold(self) -> None:
        """Takes the waiting rows into the tables, which need less memory."""
        waiting, self._folder = self._folder, Folder()
        for owner, tally, marks, rss_bytes in waiting.folded():
            self._total.add(tally)
            self._phases.add(owner.phase, tally, marks)
            self._zones.add(owner.zone, tally)
            self._processes.add(owner, tally, rss_bytes)
            self._cgroups.add(owner.cgroup, tally)
            if self._stacks:
                self._stacks.add_usage(owner, tally)
        self._processes.trim()
        self._cgroups.trim()
        if self._stacks:
            self._stacks.trim()
        self._trim_names()

    def _trim_names(self) -> None:
        """Only a trace of many users' processes can have this many."""
        if zones := self._zones.trim():
            self._lost["zone_names"] += zones
        if phases := self._phases.trim(
            {s.phase for s in self._last_spans if s.end_ns > self._end_ns}
        ):
            self._lost["phase_names"] += len(phases)
            self._timeline.merge_phases(phases)
            self._meters.merge_phases(phases)
            self._gpus.merge_phases(phases)
            if self._stacks:
                self._stacks.merge_phases(phases)

    def zone_origins(self) -> tuple[ZoneOrigin, ...]:
        return self._zones.origins()

    def _add_gpus(self, window: Window, attribution: Attribution) -> None:
        slices = [piece for piece in attribution.gpu_slices if not piece.warm_up]
        self._gpus.add(window, slices)
        for account, energy_uj in (charge for piece in slices for charge in piece.charges):
            tally = Tally(gpu_uj=energy_uj)
            self._total.add(tally)
            self._phases.add(account.phase, tally)
            self._processes.add(account.owner, tally)
            self._cgroups.add(account.cgroup, tally)

    def _add_sleepers(self, window: Window) -> None:
        if not self._list_sleepers:
            return
        for account in window.accounts:
            tally = Tally(peak_rss_bytes=account.peak_rss_bytes)
            self._total.add(tally)
            self._processes.add(account.owner, tally, account.peak_rss_bytes)
            self._cgroups.add(account.cgroup, tally)
        self._processes.forget_exited()

    def _own_notes(self, total: Metrics, zones: Sequence[ZoneRow]) -> list[str]:
        explained = LOSS_NOTES | RARE_LOSS_NOTES
        notes = [note for kind, note in explained.items() if self._lost[kind]]
        if self._cgroups.overflows:
            notes.append(f"Cgroups past the first {MAX_CGROUPS:,} are listed as (other).")
        if distorted := sum(zone.is_distorted for zone in zones):
            notes.append(
                f"In {distorted} of {len(zones)} zones, markers cost over {MAX_MARKER_SHARE:.0%} "
                "of the time, which the figures include. Mark longer spans."
            )
        if total.counter_coverage:
            shares = (f"{name} {share:.0%}" for name, share in total.counter_coverage.items())
            notes.append(
                "Some counters ran for only a part of the time, and are scaled up from it: "
                f"{', '.join(shares)}. If they shared the PMU, ask for fewer events."
            )
        return self._gpus.notes() + notes + self._energy.notes()

    def report(self, exit_code: int | None = None, notes: Iterable[str] = ()) -> Report:
        self.fold()
        self._processes.set_phases(
            {span.process_id: span.phase for span in self._last_spans if span.end_ns > self._end_ns}
        )
        basis = self._energy.basis
        knows_gpu = self._gpus.knows_target
        total = self._total.metrics(self._setup, basis, knows_gpu=knows_gpu)
        zones = self._zones.rows(basis)
        start_ns = self._end_ns if self._start_ns is None else self._start_ns
        cgroups = self._cgroups.rows(basis, knows_gpu=knows_gpu)
        if self._cgroups.overflows:
            self._lost["cgroups"] = self._cgroups.overflows
        phases, timeline = self._phases.rows(basis), self._timeline.slots(start_ns)
        wall_s = (self._end_ns - start_ns - self._missing_ns) / 1e9
        meters = self._meters.rows(wall_s, phases, timeline)
        report = Report(
            backend=self._setup.backend,
            host=self._setup.host,
            started_at_s=(start_ns + self._setup.unix_offset_ns) / 1e9,
            wall_s=wall_s,
            exit_code=exit_code,
            total=total,
            phases=self._gpus.with_gpus(phases),
            processes=self._processes.rows(basis, knows_gpu=knows_gpu),
            cgroups=cgroups,
            energy=self._energy.energy(),
            lost={**self._lost, **self._energy.lost, **self._gpus.lost},
            notes=(*notes, *self._notes, *self._own_notes(total, zones), *coverage_notes(meters)),
            zones=zones,
            marker_cost_s=self._zones.marker_cost_s,
            meters=meters,
            temperatures_c=self._conditions.temperatures_c(),
            cpu_frequency_hz=self._conditions.cpu_frequency_hz(),
            timeline=timeline,
            gpus=self._gpus.rows(),
            history=self._history.stretches(basis, start_ns),
        )
        report = without_apportioned_counts(report, self._setup.tree_wide_events)
        return self._stacks.complete(report, basis) if self._stacks else report
