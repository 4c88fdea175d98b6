"""What a profiler gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, overload

from jtrace.api.report import Report
from jtrace.model.occurrences import Occurrence
from jtrace.model.text import printable

Basis = Literal["measured", "apportioned", "estimated"]


@dataclass(frozen=True, slots=True)
class Metric:
    """One figure of one phase. A figure that is unknown has no metric.

    `basis` is "measured" if the figure was counted or sampled within the phase, "apportioned" if
    it is the phase's share of a measured total, and "estimated" otherwise.
    """

    name: str
    value: int | float
    unit: str
    basis: Basis = "measured"

    def __str__(self) -> str:
        value = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:.6g}"
        remark = "" if self.basis == "measured" else f" ({self.basis})"
        return printable(f"{self.name}: {value} {self.unit}{remark}")


@dataclass(frozen=True, slots=True)
class Source:
    """The metrics that one source, such as "rapl", gave for a phase."""

    name: str
    metrics: tuple[Metric, ...]


@dataclass(frozen=True, slots=True)
class Phase:
    """One occurrence of a phase.

    `start_ms` counts from the start of the trace. `count` is 1, but more where occurrences came
    too fast to be kept apart, and 0 for further work in a phase that has been given out already.
    `pid` is the process that marked it, where just one did.
    """

    name: str
    start_ms: float
    duration_ms: float
    count: int
    pid: int | None
    sources: tuple[Source, ...]

    @property
    def metrics(self) -> Mapping[str, Metric]:
        """The metrics of all sources, by name."""
        return {metric.name: metric for source in self.sources for metric in source.metrics}

    def __str__(self) -> str:
        times = f", {self.count:,} times" if self.count > 1 else ""
        lines = [f"{printable(self.name)}: {self.duration_ms:,.3f} ms{times}"]
        for source in self.sources:
            lines += [f"  {source.name}", *(f"    {metric}" for metric in source.metrics)]
        return "\n".join(lines)


@dataclass(frozen=True, slots=True)
class Summary:
    """How a trace ended. `exit_code` is a command's, 128 + N after signal N; else None."""

    exit_code: int | None
    duration_ms: float

    def __str__(self) -> str:
        ending = "" if self.exit_code is None else f", exit code {self.exit_code}"
        return f"{self.duration_ms:,.3f} ms{ending}"


class Run(Sequence[Phase]):
    """A command that `Profiler.profile` has run: its phases, in the order in which they began."""

    def __init__(
        self,
        occurrences: Sequence[Occurrence],
        to_phase: Callable[[Occurrence], Phase],
        summary: Summary,
        report: Report,
    ) -> None:
        self._occurrences = occurrences
        self._to_phase = to_phase
        self._summary = summary
        self._report = report

    @property
    def summary(self) -> Summary:
        """The command's exit code and duration."""
        return self._summary

    @property
    def report(self) -> Report:
        """The full report, in which the repeats of a phase are merged."""
        return self._report

    def __len__(self) -> int:
        return len(self._occurrences)

    def __iter__(self) -> Iterator[Phase]:
        return map(self._to_phase, self._occurrences)

    @overload
    def __getitem__(self, index: int) -> Phase: ...

    @overload
    def __getitem__(self, index: slice) -> list[Phase]: ...

    def __getitem__(self, index: int | slice) -> Phase | list[Phase]:
        if isinstance(index, slice):
            return list(map(self._to_phase, self._occurrences[index]))
        return self._to_phase(self._occurrences[index])

    def __repr__(self) -> str:
        return f"<jtrace.Run: {len(self):,} phase{'s' * (len(self) != 1)}, {self._summary}>"

    def _repr_html_(self) -> str:
        return self._report._repr_html_()
