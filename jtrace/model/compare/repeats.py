"""What several runs of one command say together."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from jtrace.model.compare import inference
from jtrace.model.compare.inference import Interval
from jtrace.model.compare.samples import TOTAL, Key, Sample, Side, sample_of
from jtrace.model.report import Report
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Setup
from jtrace.model.step import Attributor
from jtrace.model.window import Window

_SUMMARISED_SCOPES = ("total", "phase")
_WATCHED_METRICS = {"wall_s": "wall time", "cpu_s": "CPU time"}
_NOISY_SPREAD = 0.1
_BUSY_CPUS = 0.25
_BUSY_SHARE = 0.1
_LISTED_OUTLIERS = 5


class Run(NamedTuple):
    report: Report
    others_cpu_s: float
    was_interrupted: bool = False
    remarks: tuple[str, ...] = ()
    """Those of its notes that no window gives."""

    @property
    def counts(self) -> bool:
        return not (self.was_interrupted or self.report.exit_code)

    @property
    def sample(self) -> Sample:
        return sample_of(self.report, self.others_cpu_s)


class Repeats(NamedTuple):
    report: Report
    """Of one run, with notes on them all."""
    samples: tuple[Sample, ...]
    """Of the runs that count."""
    remarks: tuple[str, ...] = ()


def others_cpu_s(window: Window) -> float:
    return 0 if window.warm_up else sum(other.usage.cpu_ns for other in window.background) / 1e9


def run_of(
    setup: Setup,
    windows: Iterable[Window],
    exit_code: int | None = None,
    remarks: Sequence[str] = (),
    detail: int = 1,
) -> Run:
    attributor, rollup = Attributor(setup), Rollup(setup, detail=detail)
    others_s, is_finished = 0.0, False
    for window in windows:
        rollup.add(attributor.step(window))
        others_s, is_finished = others_s + others_cpu_s(window), window.is_last
    return Run(rollup.report(exit_code, remarks), others_s, not is_finished, tuple(remarks))


class Summary(NamedTuple):
    key: Key
    metric: str
    mean: float
    stdev: float | None
    interval: Interval | None
    """Of the mean, at 95%. Like `stdev`, it takes two runs."""
    low: float
    high: float


def _summary(key: Key, metric: str, values: Sequence[float]) -> Summary:
    summary = Summary(key, metric, inference.average(values), None, None, min(values), max(values))
    if len(values) < 2:
        return summary
    interval = inference.independent_mean(values).interval
    return summary._replace(stdev=inference.spread(values), interval=interval)


def summaries(samples: Sequence[Sample]) -> list[Summary]:
    """For the total and each phase. What is unknown in any run is left out."""
    side = Side("", tuple(samples))
    metrics_by_key = {key: row for sample in samples for key, row in sample.figures.items()}
    return [
        _summary(key, metric, values)
        for key, metrics in metrics_by_key.items()
        if key.scope in _SUMMARISED_SCOPES
        for metric in metrics
        if (values := side.values(key, metric)) and (metric != "energy_j" or side.energy)
    ]


def _outlier_warning(what: str, values: Sequence[float]) -> str | None:
    if not (far := inference.outliers(values)):
        return None
    listed = ", ".join(f"run {i + 1} ({values[i]:.3g} s)" for i in far[:_LISTED_OUTLIERS])
    is_cold_start = far == [0] and values[0] > median(values)
    return (
        f"Outliers in {what}, whose median is {median(values):.3g} s: {listed}"
        f"{' and more' * (len(far) > _LISTED_OUTLIERS)}. They stay in the figures. "
        + ("Fill the caches first, with --warmup." if is_cold_start else "Did something else run?")
    )


def _drift_warning(what: str, values: Sequence[float]) -> str | None:
    if (rise := inference.trend(values)) is None:
        return None
    return (
        f"The runs drift: {what} {'rose' if rise > 0 else 'fell'} by {abs(rise):.0%} from the "
        "first to the last. The machine may be warming up, or the runs may leave state behind."
    )


def _spread_warning(what: str, values: Sequence[float]) -> str | None:
    if len(values) < 2 or not (mean := inference.average(values)):
        return None
    if (share := inference.spread(values) / mean) <= _NOISY_SPREAD:
        return None
    return (
        f"The runs are noisy: {what} spreads by {share:.0%} of its mean, which hides small "
        "changes. Use more runs, longer ones, or a quieter machine."
    )


def scatter_warnings(side: Side) -> Iterator[str]:
    """For runs, in their order."""
    series = {what: side.values(TOTAL, metric) for metric, what in _WATCHED_METRICS.items()}
    for warn in (_outlier_warning, _drift_warning, _spread_warning):
        found = (warn(what, values) for what, values in series.items() if values)
        if warning := next(filter(None, found), None):
            yield warning


def crowding_warnings(*sides: Side) -> Iterator[str]:
    """One at most, for the side that had it worst."""
    loads = [
        (sum(sample.others_cpu_s or 0 for sample in side.samples) / wall_s, side.host.cpus)
        for side in sides
        if side.host and (wall_s := sum(sample.wall_s for sample in side.samples))
    ]
    busy, cpus = max(loads, default=(0, 0))
    if busy > max(_BUSY_CPUS, _BUSY_SHARE * cpus):
        yield (
            f"The machine is noisy: other work kept {busy:.1f} of its {cpus} CPUs busy. That "
            "slows a command, through shared cores and caches."
        )


def _shown_run(runs: Sequence[Run], wanted: int) -> tuple[Run, str]:
    last, counted = runs[-1], [index for index, run in enumerate(runs) if run.counts]
    if not (last.counts or (last.was_interrupted and counted)):
        fate = "was interrupted" if last.was_interrupted else "failed, which ended the repeats"
        return last, f"The report is of run {len(runs)} of {wanted}, which {fate}."
    index = sorted(counted, key=lambda i: runs[i].report.wall_s)[(len(counted) - 1) // 2]
    note = f"The report is of run {index + 1} of {len(counted)}, the median by wall time."
    if len(counted) < wanted:
        note += f" The repeats ended early, after {len(counted)} of {wanted}."
    return runs[index], note


def repeats_of(runs: Sequence[Run], wanted: int) -> Repeats:
    """Only the last run may be one that does not count."""
    shown, note = _shown_run(runs, wanted)
    report, samples = shown.report, tuple(run.sample for run in runs if run.counts)
    side = Side("", samples, report.host)
    notes = [note, *scatter_warnings(side), *crowding_warnings(side)]
    if lossy := sum(any(run.report.lost.values()) for run in runs if run is not shown):
        notes.append(f"In {lossy} of the other runs, some data was dropped or merged.")
    return Repeats(report._replace(notes=(*notes, *report.notes)), samples, shown.remarks)


def unfinished_warmup(run: Run) -> Repeats:
    fate = "was interrupted" if run.was_interrupted else "failed"
    note = f"The report is of a warm-up run, which {fate}. No repeat was run."
    return Repeats(run.report._replace(notes=(note, *run.report.notes)), ())
