"""A job's hosts as one report. No rank's report is kept once it has been added."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from jtrace.model.gpus import GpuRow, PhaseGpu
from jtrace.model.job.cover import Interval, length_s, union
from jtrace.model.job.devices import NOT_READ
from jtrace.model.job.energy import SEVERAL, common, meaning, summed
from jtrace.model.job.host import HostMerge
from jtrace.model.job.imbalance import Spreads
from jtrace.model.job.notes import Notes, some
from jtrace.model.job.tables import LOSS_NOTES, Tables, has_gpus, with_joules_scaled
from jtrace.model.meters import MeterRow
from jtrace.model.metric_sums import known_sum
from jtrace.model.report import HostRow, Report
from jtrace.model.settings import Host, Sampling


def _all_hosts(hosts: Sequence[Host]) -> Host:
    if len(hosts) == 1:
        return hosts[0]
    return Host(
        name=f"{len(hosts):,} hosts",
        kernel=common((host.kernel for host in hosts), SEVERAL),
        machine=common((host.machine for host in hosts), SEVERAL),
        cpu_model=common((host.cpu_model for host in hosts), SEVERAL),
        cpus=sum(host.cpus for host in hosts),
        packages=sum(host.packages for host in hosts),
        boot_id=None,
        governor=common((host.governor for host in hosts), SEVERAL),
        power_source=common((host.power_source for host in hosts), None),
    )


def _mixed_energy_note(hosts: Sequence[HostRow]) -> Iterator[str]:
    by_meaning = defaultdict(list)
    for row in hosts:
        by_meaning[meaning(row.energy)].append(row)
    parts = []
    for words, rows in by_meaning.items():
        joules = known_sum(row.metrics.energy_j for row in rows)
        amount = "" if joules is None else f"{'~' * words.startswith('estimated')}{joules:,.1f} J "
        parts.append(f"{amount}{words} on {some([row.host.name for row in rows])}")
    if len(parts) > 1:
        yield (
            "The hosts' joules are of different kinds, so only their own rows have any. The "
            f"target's are {'; '.join(parts)}."
        )


def _covered_s(hosts: Sequence[HostRow], wall_s: float) -> float | None:
    """The time by which the job's joules give its watts, if some host has gaps in its own.

    In its gaps, each host is taken to have drawn what it did in the time that was read.
    """
    energies = [(row.energy, row.wall_s) for row in hosts if row.energy]
    if not any(energy.covered_s for energy, _ in energies):
        return None
    read_j = sum(energy.machine_j or 0 for energy, _ in energies)
    whole_j = sum(
        (energy.machine_j or 0) * (own_s / energy.covered_s if energy.covered_s else 1)
        for energy, own_s in energies
    )
    return wall_s * read_j / whole_j


class JobMerge:
    def __init__(self, host_count: int) -> None:
        self._has_several_hosts = host_count > 1
        self._tables = Tables()
        self._spreads = Spreads()
        self._hosts: list[HostRow] = []
        self._names: Counter[str] = Counter()
        self._intervals: list[Interval] = []
        self._backends: set[str] = set()
        self._samplings: set[Sampling | None] = set()
        self._gpus: dict[str, GpuRow] = {}
        self._phase_gpus: defaultdict[str, dict[str, PhaseGpu]] = defaultdict(dict)
        self._meters: list[MeterRow] = []
        self._rank_notes, self._host_notes = Notes("ranks"), Notes("hosts")

    def add_host(self, name: str, ranks: Iterable[Report]) -> None:
        """The longest rank should come first: what it saw of the machine is taken as it is."""
        self._names[name] += 1
        name += f" ({self._names[name]})" * (self._names[name] > 1)
        merge = HostMerge(name)
        for rank in ranks:
            merge.add(rank)
            self._rank_notes.add(rank.notes, name)
            self._backends.add(rank.backend)
            self._samplings.add(rank.sampling)
        report = merge.report()
        self._host_notes.add(report.notes, name)
        self._tables.add(report)
        self._spreads.add(report)
        self._intervals = union([*self._intervals, *merge.intervals])
        self._add_devices(report, merge.ranks)

    def _add_devices(self, report: Report, ranks: int) -> None:
        prefix = f"{report.host.name}: " * self._has_several_hosts
        meters = [
            r._replace(meter=r.meter._replace(name=prefix + r.meter.name)) for r in report.meters
        ]
        self._meters += meters
        # Without a UUID of its own, a board is called after its place on the bus.
        uuids = {
            row.gpu.uuid: prefix * (row.gpu.uuid in self._gpus) + row.gpu.uuid
            for row in report.gpus
        }
        for row in report.gpus:
            uuid = uuids[row.gpu.uuid]
            self._gpus[uuid] = row._replace(gpu=row.gpu._replace(uuid=uuid))
        for phase in filter(self._tables.has_phase, report.phases if uuids else ()):
            self._phase_gpus[phase.name].update(
                {uuids[key]: each for key, each in phase.gpus.items()}
            )
        boards_j = [row.board_j for row in report.gpus if row.gpu.is_counted]
        self._hosts.append(
            HostRow(
                report.host,
                ranks,
                report.started_at_s,
                report.wall_s,
                report.exit_code,
                report.total,
                report.energy,
                known_sum(boards_j) if boards_j else None,
                tuple(uuids.values()),
                tuple(row.meter.name for row in meters),
            )
        )

    def _notes(self, report: Report) -> Iterator[str]:
        yield from _mixed_energy_note(self._hosts)
        if len(self._intervals) > 1:
            yield (
                f"The traces fall into {len(self._intervals):,} separate periods, and the wall "
                "time leaves out the gaps. Check that they are of one job, and that clocks agree."
            )
        if failed := [row.host.name for row in self._hosts if row.exit_code]:
            yield f"Ranks failed on {some(failed)}."
        if len(self._samplings) > 1:
            yield "The ranks did not all sample stacks alike, so the job has none."
        yield from (note for kind, note in LOSS_NOTES.items() if report.lost.get(kind))
        yield from self._host_notes
        yield from self._rank_notes

    def report(self, notes: Iterable[str] = ()) -> Report:
        energy = summed([row.energy for row in self._hosts])
        knows_energy = meaning(energy) != meaning(None)
        if energy and knows_energy:
            energy = energy._replace(covered_s=_covered_s(self._hosts, length_s(self._intervals)))
        report = self._tables.filled(
            Report(
                common(self._backends, SEVERAL),
                _all_hosts([row.host for row in self._hosts]),
                self._intervals[0][0] / 1e9,
                length_s(self._intervals),
                *(None, self._hosts[0].metrics, (), (), (), energy, {}, ()),
                gpus=tuple(self._gpus.values()),
                meters=tuple(self._meters),
            )
        )
        report = with_joules_scaled(report, 1 if knows_energy else None, has_gpus(report) or None)
        unread, events = dict.fromkeys(self._gpus, NOT_READ), dict.fromkeys(report.total.counters)
        return report._replace(
            phases=tuple(
                phase._replace(
                    machine_energy_j=phase.machine_energy_j if knows_energy else None,
                    gpus=unread | self._phase_gpus[phase.name],
                )
                for phase in report.phases
            ),
            energy=energy and energy._replace(target_j=report.total.energy_j),
            hosts=tuple(
                row._replace(
                    metrics=row.metrics._replace(counters={**events, **row.metrics.counters})
                )
                for row in self._hosts
            ),
            imbalance=tuple(self._spreads.rows(without=() if knows_energy else ["energy_j"])),
            lost={**report.lost, "notes": report.lost.get("notes", 0) + self._rank_notes.dropped},
            notes=(*notes, *self._notes(report)),
        )
