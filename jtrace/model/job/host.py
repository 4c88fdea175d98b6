"""The ranks of one host as one report. Each saw the whole machine, and the rest as others."""

from collections.abc import Iterator

from jtrace.model.history_rows import MACHINE, meter_series
from jtrace.model.job.cover import Cover, Interval, length_s, unread
from jtrace.model.job.devices import SharedGpu, SharedMeter
from jtrace.model.job.energy import meaning, new_part, of_one_host
from jtrace.model.job.tables import Tables, has_gpus, with_joules_scaled
from jtrace.model.metric_sums import known_sum, times
from jtrace.model.report import Energy, PhaseRow, Report

_NOTABLE_CUT = 0.01
_ROUGH_NOTE = (
    "Phases changed too fast for their order to be kept, so the ranks' stays in them are taken to "
    "coincide: phases' wall times and whole devices' joules in them may be too low."
)


def _factor(fitted_j: float | None, claimed_j: float | None) -> float | None:
    if fitted_j is None or claimed_j is None:
        return None
    return fitted_j / claimed_j if claimed_j else 1


class HostMerge:
    """The machine's joules at each moment are those of the first rank that was there for it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._first: Report | None = None
        self._tables = Tables()
        self._cover, self._energy_cover = Cover(), Cover()
        self._read_s = 0.0
        self._energies: list[Energy | None] = []
        self._phases: dict[str, tuple[float, float | None]] = {}
        self._gpus: dict[str, SharedGpu] = {}
        self._meters: dict[str, SharedMeter] = {}

    @property
    def ranks(self) -> int:
        return len(self._energies)

    @property
    def intervals(self) -> list[Interval]:
        return self._cover.whole

    def add(self, rank: Report) -> None:
        self._first = self._first or rank._replace(history=(), timeline=(), stacks=())
        processes = tuple(row._replace(host=self._name) for row in rank.processes)
        self._tables.add(rank._replace(processes=processes))
        rank = rank._replace(phases=tuple(filter(self._tables.has_phase, rank.phases)))
        news, energy_news = self._cover.add(rank), self._energy_cover.add(rank, unread(rank))
        self._read_s += energy_news.read_s()
        self._energies.append(rank.energy and new_part(rank.energy, energy_news))
        for phase in rank.phases:
            wall_s, machine_j = self._phases.get(phase.name, (0.0, 0.0))
            share = energy_news.energy_share(MACHINE, phase.name)
            machine_j = known_sum((machine_j, times(phase.machine_energy_j, share)))
            self._phases[phase.name] = (
                wall_s + phase.wall_s * news.time_share(phase.name),
                machine_j,
            )
        for gpu in rank.gpus:
            self._gpus.setdefault(gpu.gpu.uuid, SharedGpu()).add(rank, gpu)
        for meter in rank.meters:
            self._meters.setdefault(meter_series(meter.meter), SharedMeter(meter)).add(rank, meter)

    def _phase(self, row: PhaseRow, energy: Energy | None) -> PhaseRow:
        wall_s, machine_j = self._phases.get(row.name, (0, None))
        return row._replace(
            wall_s=max(wall_s, row.wall_s),
            machine_energy_j=None if meaning(energy) == meaning(None) else machine_j,
            gpus={uuid: gpu.in_phase(row.name) for uuid, gpu in self._gpus.items()},
        )

    def _notes(self, factor: float | None, gpu_factor: float | None) -> Iterator[str]:
        if len(meanings := set(map(meaning, self._energies))) > 1:
            yield f"The ranks' joules are {' or '.join(sorted(meanings))}, so their sum is unknown."
        for devices, each in (("CPUs", factor), ("GPUs", gpu_factor)):
            if each is not None and each < 1 - _NOTABLE_CUT:
                yield (
                    f"Together the ranks claimed more than the {devices} drew above idle, so their "
                    f"joules are cut by {1 - each:.0%}."
                )
        if self._cover.is_rough and self.ranks > 1:
            yield _ROUGH_NOTE

    def report(self) -> Report:
        """Its notes are only those of the merging."""
        assert self._first
        energy, wall_s = of_one_host(self._energies), length_s(self.intervals)
        report = self._tables.filled(self._first)
        if energy and energy.machine_j and report.has_energy_gaps:
            energy = energy._replace(covered_s=self._read_s)
        phases = tuple(self._phase(row, energy) for row in report.phases)
        report = report._replace(
            host=report.host._replace(name=self._name),
            started_at_s=self.intervals[0][0] / 1e9,
            wall_s=wall_s,
            phases=phases,
            energy=energy,
            gpus=tuple(gpu.row() for gpu in self._gpus.values()),
            meters=tuple(meter.row(wall_s, phases) for meter in self._meters.values()),
            temperatures_c={},
            cpu_frequency_hz=None,
        )
        factor = _factor(energy.target_j if energy else None, report.total.energy_j)
        known = [row for row in report.gpus if row.target_j is not None]
        gpu_factor = _factor(
            sum(row.target_j or 0 for row in known) if has_gpus(report) else None,
            sum(self._gpus[row.gpu.uuid].claimed_j for row in known),
        )
        report = with_joules_scaled(report, factor, gpu_factor)
        return report._replace(
            energy=energy and energy._replace(target_j=report.total.energy_j),
            notes=tuple(self._notes(factor, gpu_factor)),
        )
