"""What each meter saw over a trace, and in each phase."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from jtrace.model.meters import Drawn, Meter, MeterReadings, MeterRow, Slot
from jtrace.model.power_curve import Line, PowerCurve
from jtrace.model.report import PhaseRow
from jtrace.model.timeline import Timeline, count_stays

# With less of the time than this covered, a total would mislead.
MIN_COVERAGE = 0.99
_RESOLVING_READINGS = 10

_WHOLE_TRACE = None


class _Sum(NamedTuple):
    joules: float = 0.0
    covered_ns: float = 0.0

    def drawn(self, wall_s: float, stay_s: float, meter: Meter) -> Drawn:
        covered_s = self.covered_ns / 1e9
        coverage = min(1.0, round(covered_s / wall_s, 4)) if wall_s else 0.0
        return Drawn(
            joules=round(self.joules, 6) if coverage >= MIN_COVERAGE else None,
            mean_w=round(self.joules / covered_s, 6) if covered_s else None,
            coverage=coverage,
            below_resolution=stay_s < _RESOLVING_READINGS * meter.resolution_s,
        )


_Sums = defaultdict[str | None, _Sum]


def _add_up(sums: _Sums, slots: Sequence[Slot], lines: Sequence[Line]) -> None:
    first = 0
    for slot in slots:
        while first < len(lines) and lines[first].end_ns <= slot.begin_ns:
            first += 1
        joules, covered_ns = 0.0, 0
        for line in (lines[index] for index in range(first, len(lines))):
            if line.begin_ns >= slot.end_ns:
                break
            begin_ns, end_ns = max(line.begin_ns, slot.begin_ns), min(line.end_ns, slot.end_ns)
            joules += line.joules(begin_ns, end_ns)
            covered_ns += end_ns - begin_ns
        if not covered_ns:
            continue
        duration_ns = slot.end_ns - slot.begin_ns
        for key, wall_ns in ((_WHOLE_TRACE, duration_ns), *slot.wall_ns.items()):
            share, so_far = wall_ns / duration_ns, sums[key]
            sums[key] = _Sum(so_far.joules + joules * share, so_far.covered_ns + covered_ns * share)


class _MeterSums:
    """Slots wait here until a reading has come after them."""

    def __init__(self, meter: Meter, start_ns: int) -> None:
        self._curve = PowerCurve(meter, start_ns)
        self._waiting = Timeline()
        self._lines: list[Line] = []
        self._sums: _Sums = defaultdict(_Sum)
        self._has_readings = self._has_figures = False

    def add(self, news: MeterReadings, slots: Sequence[Slot]) -> None:
        self._has_readings |= bool(news.readings)
        self._has_figures |= any(reading.is_known for reading in news.readings)
        self._lines += self._curve.extend(news)
        self._waiting.extend(slots)
        settled_ns = min(self._curve.reached_ns, slots[-1].end_ns)
        _add_up(self._sums, self._waiting.take_until(settled_ns), self._lines)
        self._lines = [line for line in self._lines if line.end_ns > settled_ns]

    def merge_phases(self, names: Collection[str]) -> None:
        """They may have overlapped, so their time counts as not covered in (other)."""
        self._waiting.merge_phases(names)
        for name in names:
            self._sums.pop(name, None)

    @property
    def is_resting_battery(self) -> bool:
        return self._curve.meter.kind == "battery" and self._has_readings and not self._has_figures

    def row(self, wall_s: float, phases: Sequence[PhaseRow], stays: Mapping[str, int]) -> MeterRow:
        sums, meter = self._sums.copy(), self._curve.meter
        if waiting := self._waiting.slots():
            _add_up(sums, waiting, [*self._lines, *self._curve.tail(waiting[-1].end_ns)])
        by_phase = {}
        for name, occurrences, phase_s, *_ in phases:
            stay_s = phase_s / max(1, min(occurrences, stays.get(name, occurrences)))
            by_phase[name] = sums[name].drawn(phase_s, stay_s, meter)
        return MeterRow(meter, sums[_WHOLE_TRACE].drawn(wall_s, wall_s, meter), by_phase)


class MeterTable:
    def __init__(self) -> None:
        self._meters: dict[str, _MeterSums] = {}

    def add(self, meters: Sequence[MeterReadings], slots: Sequence[Slot]) -> None:
        """The slots are those of the time since the last call."""
        for news in meters if slots else ():
            if news.meter.name not in self._meters:
                self._meters[news.meter.name] = _MeterSums(news.meter, slots[0].begin_ns)
            self._meters[news.meter.name].add(news, slots)

    def merge_phases(self, names: Collection[str]) -> None:
        for sums in self._meters.values():
            sums.merge_phases(names)

    def rows(
        self, wall_s: float, phases: Sequence[PhaseRow], timeline: Sequence[Slot]
    ) -> tuple[MeterRow, ...]:
        meters = [sums for sums in self._meters.values() if not sums.is_resting_battery]
        stays = count_stays(timeline) if meters else {}
        return tuple(sums.row(wall_s, phases, stays) for sums in meters)


def note_subject(meter: Meter) -> str:
    return f"The meter {meter.name!r} "


def coverage_notes(rows: Sequence[MeterRow]) -> list[str]:
    notes = []
    for meter, total, _ in rows:
        if total.coverage == 1:
            continue
        why = " (a battery counts only while it discharges)" * (meter.kind == "battery")
        part = f"{1 - total.coverage:.2%} of the time" if total.coverage else "this time"
        outcome = "are unknown" if total.joules is None else "leave that time out"
        notes.append(f"{note_subject(meter)}has no figures for {part}{why}: its joules {outcome}.")
    return notes
