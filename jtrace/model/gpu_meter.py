"""From a GPU's readings to the energy between them: by its counter, else by its power."""

from typing import NamedTuple

from jtrace.model.gpus import GpuReading

# Readings further apart than this say nothing of the time between them.
PATIENCE_NS = 2_500_000_000
# A counter that rests this long while the board draws power has frozen.
_FROZEN_NS = 1_000_000_000
_MAX_PLAUSIBLE_WATTS = 5000
# A doubted counter must match this share of the integrated power, over at least this long.
_LEAST_MATCH = 0.5
_CHECK_NS = 300_000_000


class Draw(NamedTuple):
    begin_ns: int
    end_ns: int
    energy_uj: int | None
    is_integrated: bool = False
    was_reset: bool = False


class Meter(NamedTuple):
    first: GpuReading | None = None
    """Where the next draw begins."""
    last: GpuReading | None = None
    integrated_uj: int | None = 0
    """Between those two; None if a power reading is missing."""
    is_counter_sound: bool | None = True
    """None until it has been checked against power, for counters that need it."""

    def without_readings(self) -> "Meter":
        return Meter(is_counter_sound=self.is_counter_sound)


def _integrated_uj(meter: Meter, last: GpuReading, reading: GpuReading) -> int | None:
    gap_ns = reading.time_ns - last.time_ns
    if meter.integrated_uj is None or last.power_uw is None or reading.power_uw is None:
        return None
    if gap_ns > PATIENCE_NS:
        return None
    return meter.integrated_uj + (last.power_uw + reading.power_uw) * gap_ns // 2_000_000_000


def _by_counter(
    meter: Meter, by_power: Draw, counted_uj: int, *, is_last: bool
) -> tuple[Draw | None, Meter]:
    duration_ns = by_power.end_ns - by_power.begin_ns
    if not 0 <= counted_uj <= _MAX_PLAUSIBLE_WATTS * (duration_ns + PATIENCE_NS) // 1000:
        has_power = by_power.energy_uj is not None
        return Draw(*by_power[:2], by_power.energy_uj or 0, has_power, was_reset=True), meter
    if not counted_uj:
        if by_power.energy_uj is not None and duration_ns >= _FROZEN_NS:
            return by_power, meter._replace(is_counter_sound=False)
        return (by_power if is_last else None), meter
    if meter.is_counter_sound is None and by_power.energy_uj:
        if duration_ns < _CHECK_NS and not is_last:
            return None, meter
        meter = meter._replace(is_counter_sound=counted_uj >= _LEAST_MATCH * by_power.energy_uj)
    return (by_power if meter.is_counter_sound is False else Draw(*by_power[:2], counted_uj)), meter


def advance(meter: Meter, reading: GpuReading, *, is_last: bool) -> tuple[Draw | None, Meter]:
    """Gives a draw once the energy since the last one is known, or known to be lost."""
    if meter.is_counter_sound is False:
        reading = reading._replace(counter_uj=None)
    if reading.counter_uj is None and reading.power_uw is None:
        return None, meter
    first, last = meter.first, meter.last
    if first is None or last is None:
        return None, meter._replace(first=reading, last=reading)
    if reading.time_ns <= last.time_ns:
        return None, meter

    integrated_uj = _integrated_uj(meter, last, reading)
    by_power = Draw(first.time_ns, reading.time_ns, integrated_uj, is_integrated=True)
    draw: Draw | None = by_power
    if first.counter_uj is not None and reading.counter_uj is not None:
        counted_uj = reading.counter_uj - first.counter_uj
        draw, meter = _by_counter(meter, by_power, counted_uj, is_last=is_last)
    elif first.counter_uj is not None and meter.is_counter_sound and not is_last:
        # The counter's next good reading covers a failed one.
        draw = by_power if reading.time_ns - first.time_ns >= _FROZEN_NS else None
    if draw is None:
        return None, meter._replace(last=reading, integrated_uj=integrated_uj)
    return draw, meter._replace(first=reading, last=reading, integrated_uj=0)
