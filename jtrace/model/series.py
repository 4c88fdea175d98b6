"""Readings over time, and what can be said of the time between them."""

from bisect import bisect_left, bisect_right
from itertools import pairwise
from typing import NamedTuple


class Level(NamedTuple):
    low: float
    high: float
    mean: float


class Series:
    def __init__(self) -> None:
        self.times_ns: list[int] = []
        self.values: list[float] = []
        # For a total: how often it had been reset or lost, by each reading.
        self._breaks: list[int] = []

    def add(self, time_ns: int, value: float, *, is_break: bool = False) -> None:
        if self.times_ns and time_ns <= self.times_ns[-1]:
            return
        self._breaks.append((self._breaks[-1] if self._breaks else 0) + is_break)
        self.times_ns.append(time_ns)
        self.values.append(value)

    def add_total(self, time_ns: int, value: float) -> None:
        self.add(time_ns, value, is_break=bool(self.values) and value < self.values[-1])

    def add_growth(self, time_ns: int, growth: int | None) -> None:
        """None where the growth since the last reading is unknown."""
        so_far = self.values[-1] if self.values else 0
        self.add(time_ns, so_far + (growth or 0), is_break=growth is None)

    def forget_before(self, time_ns: int) -> None:
        """Keeps the last reading before that time."""
        first = max(0, bisect_right(self.times_ns, time_ns) - 1)
        del self.times_ns[:first], self.values[:first], self._breaks[:first]

    def halve(self) -> None:
        """Drops every other reading, but neither end."""
        del self.times_ns[1:-1:2], self.values[1:-1:2], self._breaks[1:-1:2]

    def value_at(self, time_ns: int) -> float:
        """On the line between the readings on either side; past an end, the reading there."""
        after = bisect_left(self.times_ns, time_ns)
        if after in (0, len(self.times_ns)):
            return self.values[max(0, after - 1)]
        (begin_ns, end_ns), (first, last) = (
            self.times_ns[after - 1 : after + 1],
            self.values[after - 1 : after + 1],
        )
        rise = (last - first) * (time_ns - begin_ns)
        # Whole totals stay whole, so that the parts add up and large ones lose no digits.
        if isinstance(rise, int):
            return first + rise // (end_ns - begin_ns)
        return first + rise / (end_ns - begin_ns)

    def growth(self, begin_ns: int, end_ns: int) -> float | None:
        """None unless the total was read before and after, and held in between."""
        before = bisect_right(self.times_ns, begin_ns) - 1
        after = bisect_left(self.times_ns, end_ns)
        if before < 0 or after == len(self.times_ns) or self._breaks[before] != self._breaks[after]:
            return None
        return self.value_at(end_ns) - self.value_at(begin_ns)

    def level(self, begin_ns: int, end_ns: int) -> Level | None:
        """From the readings within that time alone; None if there are none."""
        inside = slice(bisect_left(self.times_ns, begin_ns), bisect_left(self.times_ns, end_ns))
        times_ns, values = self.times_ns[inside], self.values[inside]
        if not values:
            return None
        points = zip([begin_ns, *times_ns, end_ns], [values[0], *values, values[-1]], strict=True)
        area = sum((t1 - t0) * (v0 + v1) for (t0, v0), (t1, v1) in pairwise(points))
        return Level(min(values), max(values), area / (2 * (end_ns - begin_ns)))
