"""What a few noisy values say of their mean, and of the difference between two means."""

from collections.abc import Sequence
from itertools import pairwise
from math import floor, fsum, sqrt
from statistics import median
from typing import NamedTuple

from jtrace.model.compare.student import both_tails, critical_t

_OUTSIDE_INTERVAL = 0.05
_SPREAD_PER_MEDIAN_DEVIATION = 1.4826
_OUTLIER_SPREADS = 5
_OUTLIER_SHARE = 0.1
_MIN_FOR_OUTLIERS = 4
_MIN_FOR_TREND = 5
_TREND_CHANCE = 0.01
_TREND_SHARE = 0.03

Interval = tuple[float, float]


def average(values: Sequence[float]) -> float:
    return fsum(values) / len(values)


def _deviations(values: Sequence[float]) -> list[float]:
    centre = average(values)
    return [value - centre for value in values]


def _covariance(first: Sequence[float], second: Sequence[float]) -> float:
    pairs = zip(_deviations(first), _deviations(second), strict=True)
    return fsum(x * y for x, y in pairs) / (len(first) - 1)


def spread(values: Sequence[float]) -> float:
    """The sample's standard deviation."""
    return sqrt(_covariance(values, values))


def _reach(freedom: float) -> float:
    """Rounded to the safe side, so that thousands of rows share a few values."""
    return critical_t(max(1, floor(10 * freedom + 1e-6) / 10), _OUTSIDE_INTERVAL)


class Mean(NamedTuple):
    value: float
    variance: float
    """Of the mean, not of the values."""
    freedom: float

    @property
    def interval(self) -> Interval:
        """At 95%, for a quantity that cannot be negative."""
        margin = _reach(self.freedom) * sqrt(self.variance)
        return max(0, self.value - margin), self.value + margin


def independent_mean(values: Sequence[float], step: float = 0) -> Mean:
    """Values that move in steps are never taken to be surer than one `step`."""
    variance = max(spread(values), step) ** 2
    return Mean(average(values), variance / len(values), len(values) - 1)


def serial_mean(values: Sequence[float], step: float = 0) -> Mean:
    """For four or more in time order. The more each is like the last, the fewer they count as."""
    count, deviations = len(values), _deviations(values)
    squares = fsum(each * each for each in deviations)
    seen = fsum(x * y for x, y in pairwise(deviations)) / squares if squares else 0
    # A short series shows (1 + 4 r) / n too little of its autocorrelation, and that only roughly.
    doubt = sqrt((1 - seen**2) / count) / 2
    likeness = min(1, max(0, seen + (1 + 4 * seen) / count + doubt))
    effective = max(2, count * (1 - likeness) / (1 + likeness))
    return Mean(average(values), max(squares / count, step**2) / (effective - 1), effective - 1)


class Difference(NamedTuple):
    p_value: float
    ratio_interval: Interval | None
    """Of b over a, at 95%. None where a cannot be told from zero."""


def _difference(a: Mean, b: Mean, covariance: float, freedom: float) -> Difference:
    variance = a.variance + b.variance - 2 * covariance
    p_value = both_tails((b.value - a.value) / sqrt(variance), freedom)
    # Fieller's interval: every ratio r for which b - r a cannot be told from zero.
    reach = _reach(freedom) ** 2
    square = a.value**2 - reach * a.variance
    if square <= 0:
        return Difference(p_value, None)
    centre = (a.value * b.value - reach * covariance) / square
    margin = sqrt(max(0, centre**2 - (b.value**2 - reach * b.variance) / square))
    return Difference(p_value, (max(0, centre - margin), centre + margin))


def welch_difference(a: Mean, b: Mean) -> Difference:
    """At least one of the two must have some variance."""
    share = a.variance / (a.variance + b.variance)
    return _difference(a, b, 0, 1 / (share**2 / a.freedom + (1 - share) ** 2 / b.freedom))


def paired_difference(a: Sequence[float], b: Sequence[float], step: float) -> Difference:
    """What the two of a pair have in common, such as the machine's mood, drops out."""
    first, second = independent_mean(a, step), independent_mean(b, step)
    gap = independent_mean([y - x for x, y in zip(a, b, strict=True)], step)
    both = first.variance + second.variance
    covariance = (both - max(gap.variance, both * 1e-12)) / 2
    return _difference(first, second, covariance, gap.freedom)


def outliers(values: Sequence[float]) -> list[int]:
    """The indexes of those that are far from the median, by a spread that they cannot inflate."""
    if len(values) < _MIN_FOR_OUTLIERS:
        return []
    centre = median(values)
    gaps = [abs(value - centre) for value in values]
    usual = _SPREAD_PER_MEDIAN_DEVIATION * median(gaps)
    limit = max(_OUTLIER_SPREADS * usual, _OUTLIER_SHARE * centre)
    return [index for index, gap in enumerate(gaps) if gap > limit]


def trend(values: Sequence[float]) -> float | None:
    """The rise from first to last as a share of the mean, if it is clear and not slight."""
    count = len(values)
    if count < _MIN_FOR_TREND or not spread(values):
        return None
    places = range(count)
    covariance = _covariance(places, values)
    rise = covariance / spread(places) ** 2 * (count - 1) / average(values)
    explained = (covariance / spread(places) / spread(values)) ** 2
    t = sqrt(explained * (count - 2) / max(1 - explained, 1e-12))
    return rise if abs(rise) >= _TREND_SHARE and both_tails(t, count - 2) < _TREND_CHANCE else None


def weighted_holm(p_values: Sequence[float], weights: Sequence[float], chance: float) -> list[bool]:
    """Which are significant, with at most that chance that any one of them is so by accident."""
    verdicts, weight_left = [False] * len(p_values), fsum(weights)
    for index in sorted(range(len(p_values)), key=lambda i: p_values[i] / weights[i]):
        if p_values[index] * weight_left > chance * weights[index]:
            break
        verdicts[index] = True
        weight_left -= weights[index]
    return verdicts
