"""Temperatures and CPU frequency over a trace."""

from collections import defaultdict

from jtrace.model.gauges import CELSIUS_PREFIX, CPU_HZ_MAX, CPU_HZ_MEAN, CPU_HZ_MIN
from jtrace.model.series import Level
from jtrace.model.window import Window


class Conditions:
    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float, float, int]] = {}

    def add(self, window: Window) -> None:
        readings = defaultdict(list)
        for name, _, value in window.conditions if window.duration_ns else ():
            readings[name].append(value)
        for name, values in readings.items():
            low, high, area, wall_ns = self._sums.get(name, (values[0], values[0], 0.0, 0))
            area += sum(values) / len(values) * window.duration_ns
            wall_ns += window.duration_ns
            self._sums[name] = min(low, *values), max(high, *values), area, wall_ns

    def _level(self, name: str) -> Level:
        low, high, area, wall_ns = self._sums[name]
        return Level(low, high, round(area / wall_ns, 3))

    def temperatures_c(self) -> dict[str, Level]:
        names = (name for name in self._sums if name.startswith(CELSIUS_PREFIX))
        return {name.removeprefix(CELSIUS_PREFIX): self._level(name) for name in sorted(names)}

    def cpu_frequency_hz(self) -> Level | None:
        if not self._sums.keys() >= {CPU_HZ_MIN, CPU_HZ_MEAN, CPU_HZ_MAX}:
            return None
        low, mean, high = map(self._level, (CPU_HZ_MIN, CPU_HZ_MEAN, CPU_HZ_MAX))
        return Level(low.low, high.high, round(mean.mean))
