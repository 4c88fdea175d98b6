"""A meter's readings as power over time: straight lines between them, and gaps left open."""

from typing import NamedTuple

from jtrace.model.meters import MAX_WATTS, Meter, MeterReading, MeterReadings

# A reading of power speaks for this many of the usual gaps, and for at least this long.
_PATIENCE_GAPS = 2.5
_MIN_PATIENCE_S = 1.0
# A running total loses nothing in a gap, unless it had the time to wrap unseen.
_TOTAL_PATIENCE_NS = 600_000_000_000


class Line(NamedTuple):
    begin_ns: int
    end_ns: int
    first_w: float
    last_w: float

    def joules(self, begin_ns: int, end_ns: int) -> float:
        """For a stretch within it."""
        along = (begin_ns + end_ns - 2 * self.begin_ns) / (2 * (self.end_ns - self.begin_ns))
        return (self.first_w + (self.last_w - self.first_w) * along) * (end_ns - begin_ns) / 1e9


class PowerCurve:
    def __init__(self, meter: Meter, start_ns: int) -> None:
        self._meter = meter
        self.reached_ns = start_ns
        """No later reading changes what is known of the time before this."""
        self._last: MeterReading | None = None
        self._last_w: float | None = None
        self._gaps_ns = self._squared_gaps = 0

    @property
    def meter(self) -> Meter:
        """Its resolution is no finer than the gap in which a moment of the trace typically lay."""
        seen_s = self._squared_gaps / self._gaps_ns / 1e9 if self._gaps_ns else 0
        return self._meter._replace(resolution_s=round(max(self._meter.resolution_s, seen_s), 4))

    @property
    def _patience_ns(self) -> float:
        return max(_MIN_PATIENCE_S, _PATIENCE_GAPS * self._meter.resolution_s) * 1e9

    def _between(self, first: MeterReading, last: MeterReading) -> Line | None:
        gap_ns = last.time_ns - first.time_ns
        if first.power_uw is not None and last.power_uw is not None:
            if gap_ns <= self._patience_ns:
                return Line(first.time_ns, last.time_ns, first.power_uw / 1e6, last.power_uw / 1e6)
        elif first.total_uj is not None and last.total_uj is not None:
            watts = (last.total_uj - first.total_uj) * 1000 / gap_ns
            if 0 <= watts <= MAX_WATTS and gap_ns <= _TOTAL_PATIENCE_NS:
                return Line(first.time_ns, last.time_ns, watts, watts)
        return None

    def _held_until(self, end_ns: int, watts: float | None, read_ns: int) -> list[Line]:
        """Before the first reading and after the last, that reading stands in if it is near."""
        distance_ns = max(read_ns - self.reached_ns, end_ns - read_ns)
        if watts is None or end_ns <= self.reached_ns or distance_ns > self._patience_ns:
            return []
        return [Line(self.reached_ns, end_ns, watts, watts)]

    def extend(self, news: MeterReadings) -> list[Line]:
        """The lines that these readings complete, in order."""
        self._meter = news.meter
        lines = []
        for reading in news.readings:
            earlier = self._last
            if earlier and reading.time_ns <= earlier.time_ns:
                continue
            self._last = reading
            self._last_w = None if reading.power_uw is None else reading.power_uw / 1e6
            if earlier is None:
                if reading.total_uj is not None:
                    continue  # it takes two totals to give a power
                lines += self._held_until(reading.time_ns, self._last_w, reading.time_ns)
            elif line := self._between(earlier, reading):
                lines += [*self._held_until(line.begin_ns, line.first_w, line.begin_ns), line]
                self._last_w = line.last_w
                self._gaps_ns += line.end_ns - line.begin_ns
                self._squared_gaps += (line.end_ns - line.begin_ns) ** 2
            self.reached_ns = max(self.reached_ns, reading.time_ns)
        return lines

    def tail(self, end_ns: int) -> list[Line]:
        """What lies after the last reading, were the trace to end now."""
        return self._held_until(end_ns, self._last_w, self._last.time_ns) if self._last else []
