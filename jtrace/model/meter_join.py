"""Adding a meter's log to a finished report."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low

from jtrace.model.history_bins import Bin, pour, with_powers
from jtrace.model.history_rows import Stretch, meter_series
from jtrace.model.meter_table import MeterTable, coverage_notes, note_subject
from jtrace.model.meters import WALL_SCOPE, Meter, MeterReading, MeterReadings, Slot
from jtrace.model.power_curve import PowerCurve
from jtrace.model.report import Report

# So that a brief trace, too, shows the log's usual pace.
_NEIGHBOURS = 5


def _around(readings: Sequence[MeterReading], begin_ns: int, end_ns: int) -> list[MeterReading]:
    first = bisect_left(readings, begin_ns, key=lambda reading: reading.time_ns)
    last = bisect_right(readings, end_ns, key=lambda reading: reading.time_ns)
    near = readings[max(0, first - _NEIGHBOURS) : last + _NEIGHBOURS]
    return [reading._replace(time_ns=reading.time_ns - begin_ns) for reading in near]


def _fenced(readings: Sequence[MeterReading], gap_ns: int) -> tuple[MeterReading, ...]:
    """The first and the last reading reach out by one usual gap, and no further."""
    first, last = readings[0], readings[-1]
    return (
        MeterReading(first.time_ns - gap_ns - 1),
        first._replace(time_ns=first.time_ns - gap_ns),
        *readings,
        last._replace(time_ns=last.time_ns + gap_ns),
        MeterReading(last.time_ns + gap_ns + 1),
    )


def _with_series(history: Sequence[Stretch], log: MeterReadings) -> tuple[Stretch, ...]:
    bins = [Bin(round(each.start_s * 1e9), round(each.end_s * 1e9)) for each in history]
    series = meter_series(log.meter)
    for line in PowerCurve(log.meter, 0).extend(log):
        pour(bins, series, line)
    return tuple(
        with_powers(stretch, [(series, *each.power(series))])
        for stretch, each in zip(history, bins, strict=True)
    )


def with_meter_log(report: Report, name: str, readings: Sequence[MeterReading]) -> Report | None:
    """The readings are two or more, in order of Unix time. None if they miss the trace.

    It takes the place of an earlier log of the same name.
    """
    begin_ns, wall_ns = round(report.started_at_s * 1000) * 1_000_000, round(report.elapsed_s * 1e9)
    if readings[-1].time_ns <= begin_ns or readings[0].time_ns >= begin_ns + wall_ns:
        return None
    near = _around(readings, begin_ns, begin_ns + wall_ns)
    gap_ns = median_low(second.time_ns - first.time_ns for first, second in pairwise(near))
    meter = Meter(name, "log", WALL_SCOPE, gap_ns / 1e9)
    slots = [slot for slot in report.timeline if slot.begin_ns < slot.end_ns]
    table, log = MeterTable(), MeterReadings(meter, _fenced(near, gap_ns))
    table.add([log], slots or [Slot(0, wall_ns, {})])
    rows = table.rows(report.wall_s, report.phases, slots)
    if not rows[0].total.coverage:
        return None
    notes = [note for note in report.notes if not note.startswith(note_subject(meter))]
    notes += coverage_notes(rows)
    if not slots:
        notes.append(f"{note_subject(meter)}has no figures by phase: the report has no timeline.")
    others = (row for row in report.meters if (row.meter.name, row.meter.kind) != (name, "log"))
    history = _with_series(report.history, log)
    return report._replace(meters=(*others, *rows), notes=tuple(notes), history=history)
