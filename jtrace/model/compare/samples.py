"""The figures of one run, or of one block of a recording, by the names that match them up."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple

from jtrace.model.compare.function_names import SELF, function_figures, matched_stacks
from jtrace.model.history_rows import MACHINE
from jtrace.model.metric_sums import known_sum
from jtrace.model.report import Metrics, Report
from jtrace.model.settings import Host, Sampling
from jtrace.model.stacks import StackRow

PEAK_RSS = "peak_rss_bytes"
USAGE_METRICS = (
    "cpu_s",
    "energy_j",
    "gpu_energy_j",
    "page_faults",
    "context_switches",
    PEAK_RSS,
    "read_bytes",
    "write_bytes",
)
# Any other metric is a counter, under its event's name.
OWN_METRICS = (
    "wall_s",
    "self_cpu_s",
    "self_energy_j",
    *USAGE_METRICS,
    "user_s",
    "kernel_s",
    "count",
)

Figures = Mapping[str, float | None]


class Key(NamedTuple):
    scope: str
    path: tuple[str, ...]
    """One name, except for a zone."""

    @property
    def name(self) -> str:
        return "/".join(self.path)


TOTAL = Key("total", ("total",))
EXECUTABLE = "executable"
FUNCTION = "function"
CGROUP = "cgroup"


def is_energy(metric: str) -> bool:
    return metric.removeprefix(SELF) == "energy_j"


class EnergyTerms(NamedTuple):
    """What a sample's joules mean."""

    basis: Literal["measured", "estimated"]
    model: str | None = None
    idle_w: float | None = None
    idle_source: str | None = None
    shares_idle: bool = False
    target_j_per_idle_w: float | None = None
    """What the target would lose if idle power were a watt more."""

    @property
    def meaning(self) -> str:
        """Joules can be compared only if this is the same."""
        model = f" by {self.model}" if self.model else ""
        return f"{self.basis}{model}{' with idle shared out' * self.shares_idle}"


class Sample(NamedTuple):
    figures: Mapping[Key, Figures]
    started_at_s: float | None = None
    energy: EnergyTerms | None = None
    """None where there are no joules."""
    rough_metrics: frozenset[str] = frozenset()
    """Those that are estimated or scaled."""
    others_cpu_s: float | None = None
    exit_code: int | None = None
    stacks: tuple[StackRow, ...] = ()
    """Under the names that match them up."""
    workloads: Mapping[str, str] = {}
    """By the path of a cgroup."""

    @property
    def wall_s(self) -> float:
        return self.figures[TOTAL].get("wall_s") or 0

    def with_functions(self, stacks: tuple[StackRow, ...], sampling: Sampling) -> "Sample":
        rows = function_figures(stacks, sampling.events[1:])
        functions = {Key(FUNCTION, (name,)): row for name, row in rows}
        return self._replace(figures={**self.figures, **functions}, stacks=stacks)


class Side(NamedTuple):
    """One of the two things that are compared."""

    label: str
    samples: tuple[Sample, ...]
    host: Host | None = None
    are_blocks: bool = False
    """Whether the samples are consecutive parts of one trace, and not runs."""
    is_open_ended: bool = False
    """Whether its length was somebody's choice, and not that of a command."""
    exit_code: int | None = None
    lost: Mapping[str, int] = {}
    parts: Mapping[Key, "Side"] = {}
    """Rows that have runs of their own, as a suite's executables do."""
    failed_parts: tuple[str, ...] = ()
    sampling: Sampling | None = None
    """None where there are no stacks."""
    stand_ins: tuple[Sample, ...] = ()
    """For samples that lack their stacks: a report's median run, or a suite's sampled one."""
    damage_notes: tuple[str, ...] = ()
    """What a damaged recording lacks."""

    @property
    def has_gaps(self) -> bool:
        """Whether its totals leave out a part of its time."""
        return bool(self.lost.get("recording_gaps"))

    @property
    def with_stacks(self) -> "Side":
        has_stacks = any(sample.stacks for sample in self.samples)
        return self if has_stacks else self._replace(samples=self.stand_ins)

    @property
    def with_functions(self) -> "Side":
        return self if any(key.scope == FUNCTION for key in self.keys) else self.with_stacks

    @property
    def energy(self) -> EnergyTerms | None:
        """None also if its samples disagree."""
        terms = [sample.energy for sample in self.samples]
        return terms[-1] if len({each and each.meaning for each in terms}) == 1 else None

    @property
    def keys(self) -> dict[Key, None]:
        in_samples = (key for sample in self.samples for key in sample.figures)
        return dict.fromkeys([*in_samples, *self.parts])

    def metrics(self, scope: str) -> dict[str, None]:
        if scope == EXECUTABLE:
            return {m: None for part in self.parts.values() for m in part.metrics(TOTAL.scope)}
        rows = (row for s in self.samples for key, row in s.figures.items() if key.scope == scope)
        return dict.fromkeys(chain.from_iterable(rows))

    def values(self, key: Key, metric: str) -> list[float] | None:
        """One for each sample, or None if any is unknown. What did not occur cost nothing."""
        found = [s.figures[key].get(metric) if key in s.figures else 0 for s in self.samples]
        if metric == PEAK_RSS:  # it has no zero, so those without one are left out
            return [value for value in found if value] or None
        known = [value for value in found if value is not None]
        return known if len(known) == len(found) else None


def _figures(metrics: Metrics, **own: float | None) -> Figures:
    usage = {name: getattr(metrics, name) for name in USAGE_METRICS}
    return own | usage | {k: v for k, v in metrics.counters.items() if k not in OWN_METRICS}


class Scope(NamedTuple):
    """A table of the report whose rows are matched by name."""

    plural: str
    """Its key in JSON too."""
    name_key: str
    rows: Callable[[Report], Iterable[tuple[tuple[str, ...], Figures]]] = lambda _: ()


SCOPES: Mapping[str, Scope] = {
    "phase": Scope(
        "phases",
        "name",
        lambda report: (
            ((row.name,), _figures(row.metrics, wall_s=row.wall_s, count=row.occurrences))
            for row in report.phases
        ),
    ),
    "zone": Scope(
        "zones",
        "path",
        lambda report: (
            (row.path, _figures(row.metrics, wall_s=row.wall_s, count=row.spans))
            for row in report.zones
        ),
    ),
    FUNCTION: Scope("functions", "name"),  # its rows come with the stacks
    "process": Scope(
        "processes",
        "name",
        lambda report: (
            ((row.name,), _figures(row.metrics, count=row.processes)) for row in report.processes
        ),
    ),
    CGROUP: Scope(
        "cgroups",
        "path",
        lambda report: (((row.path,), _figures(row.metrics)) for row in report.cgroups),
    ),
}


def joined(metric: str, values: Sequence[float | None]) -> float | None:
    if metric == PEAK_RSS:
        return max((value for value in values if value is not None), default=None)
    total: float | None = known_sum(values)
    return total


def added_up(rows: Iterable[tuple[Key, Figures]]) -> dict[Key, Figures]:
    figures: dict[Key, Figures] = {}
    for key, row in rows:
        if earlier := figures.get(key):
            row = {metric: joined(metric, (earlier.get(metric), row[metric])) for metric in row}
        figures[key] = row
    return figures


def _target_j_per_idle_w(report: Report) -> float | None:
    """Each stretch's energy above idle is split in fixed shares, so this is the target's time."""
    target_s = 0.0
    for stretch in report.history:
        machine_w, idle_w, target_w = map(stretch.watts.get, (MACHINE, "idle", "target"))
        if machine_w and target_w and machine_w > (idle_w or 0):
            target_s += (stretch.end_s - stretch.start_s) * target_w / (machine_w - (idle_w or 0))
    return target_s if report.history else None


def _energy_terms(report: Report) -> EnergyTerms | None:
    if (energy := report.energy) is None or report.total.energy_j is None:
        return None
    return EnergyTerms(
        energy.basis,
        energy.model,
        energy.idle_w,
        energy.idle_source,
        energy.shared_idle_j is not None,
        None if report.is_estimated else _target_j_per_idle_w(report),
    )


def sample_of(report: Report, others_cpu_s: float | None = None) -> Sample:
    """Rows of one name, such as a shell's children, are added up."""
    figures = {TOTAL: _figures(report.total, wall_s=report.wall_s)}
    for name, scope in SCOPES.items():
        figures |= added_up((Key(name, path), row) for path, row in scope.rows(report))
    rough = frozenset([*report.total.counter_coverage, *["energy_j"] * report.is_estimated])
    terms = _energy_terms(report)
    sample = Sample(figures, report.started_at_s, terms, rough, others_cpu_s, report.exit_code)
    sample = sample._replace(workloads={r.path: r.workload for r in report.cgroups if r.workload})
    if not report.sampling:
        return sample
    return sample.with_functions(matched_stacks(report.stacks), report.sampling)


def side_of(report: Report, label: str, samples: Sequence[Sample] = ()) -> Side:
    """Without samples, the report itself is the only one."""
    lacks_stacks = report.sampling and samples and not any(each.stacks for each in samples)
    return Side(
        label,
        tuple(samples) or (sample_of(report),),
        report.host,
        is_open_ended=report.exit_code is None,
        exit_code=report.exit_code,
        lost=report.lost,
        sampling=report.sampling,
        stand_ins=(sample_of(report),) if lacks_stacks else (),
    )
