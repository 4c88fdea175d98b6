"""What `repeat` found, and how it prints."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from jtrace.export.units import UNKNOWN, size


class Spread(NamedTuple):
    """One instrument's change in a run. The figures are None if any run's is unknown."""

    unit: str
    minimum: float | None
    mean: float | None
    maximum: float | None


def _duration(time_s: float) -> str:
    for unit, unit_s in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if time_s >= unit_s:
            return f"{time_s / unit_s:,.3f} {unit}"
    return f"{time_s * 1e9:.0f} ns"


def _figure(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Repetitions:
    """The result of `repeat`. It prints as a table."""

    times_s: tuple[float, ...]
    """The wall time of each run, in order."""
    converged: bool
    """False if a limit ended the runs while a new minimum was still recent."""
    bytes: int | None
    """What one run processes, as given to `repeat`."""
    instruments: Mapping[str, Spread]
    """By name, each instrument's `unit`, `minimum`, `mean` and `maximum`."""

    @property
    def runs(self) -> int:
        """How many times the function was called."""
        return len(self.times_s)

    @property
    def minimum_s(self) -> float:
        """The wall time of the fastest run."""
        return min(self.times_s)

    @property
    def mean_s(self) -> float:
        """The mean wall time, with the first, cold run included."""
        return math.fsum(self.times_s) / self.runs

    @property
    def maximum_s(self) -> float:
        """The wall time of the slowest run."""
        return max(self.times_s)

    @property
    def bytes_per_s(self) -> float | None:
        """The throughput of the fastest run; None without `bytes`."""
        return self._throughput(self.minimum_s)

    def _throughput(self, time_s: float) -> float | None:
        return self.bytes / time_s if self.bytes is not None and time_s else None

    def __repr__(self) -> str:
        times_s = (self.minimum_s, self.mean_s, self.maximum_s)
        rows = [["", "minimum", "mean", "maximum"], ["time", *map(_duration, times_s)]]
        if self.bytes is not None:
            rates = map(self._throughput, times_s)
            cells = (UNKNOWN if rate is None else f"{size(round(rate))}/s" for rate in rates)
            rows.append(["  as throughput", *cells])
        for name, (unit, *figures) in self.instruments.items():
            rows.append([f"{name} ({unit})" if unit else name, *map(_figure, figures)])

        label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([label.ljust(label_width), *map(str.rjust, cells, widths)])
            for label, *cells in rows
        ]
        ending = "the minimum settled" if self.converged else "cut short before the minimum settled"
        return "\n".join([f"{self.runs:,} run{'s' * (self.runs != 1)}, {ending}", *lines])
