"""Reading an energy sensor just as its counters move, so that a brief sample is exact."""

import time

from jtrace.model.window import EnergyReading
from jtrace.sensors.protocol import EnergySensor

Readings = tuple[EnergyReading, ...]

_LONGEST_WAIT_NS = 120_000_000
_POLL_S = 0.0005


def _plus(earlier: EnergyReading, later: EnergyReading) -> EnergyReading:
    if earlier.energy_uj is None or later.energy_uj is None:
        return earlier if earlier.energy_uj is None else later
    return later._replace(energy_uj=earlier.energy_uj + later.energy_uj)


def read_at_tick(sensor: EnergySensor) -> tuple[Readings, bool]:
    """Also returns whether they moved in time."""
    deadline_ns = time.monotonic_ns() + _LONGEST_WAIT_NS
    drawn = sensor.read(time.monotonic_ns())
    while (now_ns := time.monotonic_ns()) < deadline_ns:
        latest = sensor.read(now_ns)
        drawn = tuple(map(_plus, drawn, latest))
        if any(reading.energy_uj for reading in latest):
            return drawn, True
        time.sleep(_POLL_S)
    return drawn, False
