"""Temperatures and CPU frequency, read once a second whatever the length of the windows."""

import time
from collections.abc import Mapping

from jtrace.model.window import Gauge
from jtrace.sensors.cpu_frequency import CpuFrequency
from jtrace.sensors.polling import Poller
from jtrace.sensors.protocol import GaugeSensor
from jtrace.sensors.temperatures import find_thermometers

INTERVAL_S = 1.0
_STALE_NS = 3_000_000_000


class ConditionPoller:
    def __init__(self, name: str, sensor: GaugeSensor) -> None:
        self.note: str | None = None
        self._name = name
        self._sensor = sensor
        self._latest: list[Gauge] = []
        self._heard_ns = time.monotonic_ns()
        self._has_answered = False
        self._poller = Poller(name, self, INTERVAL_S)
        self._poller.request(is_urgent=True)

    def read(self) -> Mapping[str, int | float]:
        values = self._sensor.read()
        if self._latest and not values:
            self.note = f"The sensor of {self._name} failed or slept: its figures leave time out."
        self._heard_ns, self._has_answered = time.monotonic_ns(), True
        return values

    def wait_for_first(self, timeout_s: float) -> None:
        self._poller.wait(timeout_s)

    def take(self, now_ns: int, *, is_last: bool) -> list[Gauge]:
        """The new readings; failing those, the latest, while it is fresh."""
        if now_ns - self._heard_ns > _STALE_NS or (is_last and not self._has_answered):
            self.note = f"The sensor of {self._name} was slow or hung: its figures leave time out."
        if gauges := self._poller.take():
            self._latest = [gauge for gauge in gauges if gauge.time_ns == gauges[-1].time_ns]
        return gauges or [gauge for gauge in self._latest if now_ns - gauge.time_ns <= _STALE_NS]

    def close(self) -> None:
        self._poller.close()


def poll_conditions(sysfs: str) -> list[ConditionPoller]:
    pollers = [ConditionPoller(f"{t.name}'s temperature", t) for t in find_thermometers(sysfs)]
    if (frequency := CpuFrequency(sysfs)).paths:
        pollers.append(ConditionPoller(frequency.name, frequency))
    return pollers
