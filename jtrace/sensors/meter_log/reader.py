"""From the bytes of a log to readings. What could be read in two ways is refused."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from jtrace.errors import JtraceError
from jtrace.model.meters import MAX_WATTS, MeterReading
from jtrace.sensors.meter_log.cells import Cell, LogOptions
from jtrace.sensors.meter_log.layout import Layout, rows_of
from jtrace.sensors.meter_log.numbers import decimal_mark, power_uw, split_number
from jtrace.sensors.meter_log.times import TimeColumn

MAX_LOG_BYTES = 32 * 2**20
MAX_ROWS = 1_000_000
_MARGIN_NS = 60_000_000_000


def _cells(
    text: str, layout: Layout, time_columns: Sequence[int], power_column: int
) -> Iterator[tuple[Cell, Cell]]:
    headed = max((i + 1 for i, heading in enumerate(layout.headings) if heading), default=0)
    for count, row in enumerate(rows_of(text, layout.delimiter)):
        if count > MAX_ROWS:
            raise JtraceError(f"it has over {MAX_ROWS:,} rows", "keep only those around the trace")
        time, power = row.at(*time_columns), row.at(power_column)
        # Titles, totals, comments and repeated headings have no time.
        if row.line < layout.first_line or time.startswith("#") or not re.search("[0-9]", time):
            continue
        if layout.delimiter in ", " and headed and row.at(headed)[:1].isdecimal():
            raise JtraceError(
                f"line {row.line} has more cells than there are headings, as decimal commas give",
                "save the log with semicolons between its columns, or head every column",
            )
        yield Cell(row.line, time), Cell(row.line, power)


def _readings(text: str, options: LogOptions, trace_ns: range) -> list[MeterReading]:
    layout = Layout(text)
    layout.require_one_meter()
    time_columns = layout.time_columns(options.time_field)
    power_column = layout.power_column(options.field)
    scale = options.scale or layout.watts_per_unit(power_column)
    cells = list(_cells(text, layout, time_columns, power_column))
    mark = {"point": ".", "comma": ","}.get(options.decimal or "") or decimal_mark(
        [power for _, power in cells],
        (cell for row in layout.sample for cell in row.cells),
        layout.delimiter,
        scale,
    )
    heading = " ".join(layout.headings[column] for column in time_columns)
    times = TimeColumn(heading, [time for time, _ in cells], options, trace_ns)
    by_time = defaultdict(list)
    for time, power in cells:
        if (time_ns := times.unix_ns(time)) is not None:
            by_time[time_ns].append(power_uw(power, mark, scale))
        elif split_number(power.text):
            raise JtraceError(
                f"{time} is not a date with a time",
                "correct or remove that row, or check --meter-date-order",
            )
    offset_ns = round(options.clock_offset_s * 1e9)
    readings = []
    for time_ns, powers_uw in sorted(by_time.items()):
        known = [power for power in powers_uw if power is not None]
        readings.append(
            MeterReading(time_ns + offset_ns, sum(known) // len(known) if known else None)
        )
    return readings


def read_meter_log(data: bytes, options: LogOptions, trace_ns: range) -> list[MeterReading]:
    """In order of Unix time. Rows with the same time are averaged."""
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text[:1024]:
        raise JtraceError("it is not UTF-8 text", "save it as CSV in UTF-8")
    around_ns = range(trace_ns.start - _MARGIN_NS, trace_ns.stop + _MARGIN_NS)
    try:
        readings = _readings(text, options, around_ns)
    except csv.Error as error:
        raise JtraceError(f"it is not valid CSV ({error})", "look for a stray quote") from None
    if sum(reading.is_known for reading in readings) < 2:
        raise JtraceError(
            f"it has fewer than two readings from 0 to {MAX_WATTS:,} W at different times",
            "log for longer, or check --meter-field and --meter-scale",
        )
    return readings
