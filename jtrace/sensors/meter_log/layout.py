"""Where a log's table is, and which of its columns hold the times and the watts."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from jtrace.errors import JtraceError
from jtrace.sensors.meter_log.cells import brief
from jtrace.sensors.meter_log.numbers import WATTS_BY_UNIT, split_number
from jtrace.sensors.meter_log.times import CLOCK, DATE, is_moment

MAX_COLUMNS = 1000
_SAMPLE_ROWS = 200
# A comma comes late, as it may be a decimal one.
_DELIMITERS = ";\t|, "
_MAX_LISTED = 6

_UNIT = re.compile(rf"(?<![A-Za-z])({'|'.join(WATTS_BY_UNIT)}|mw)(?![A-Za-z])")
_POWER = re.compile(r"power|watt|leistung|puissance|potenc", re.IGNORECASE)
_DEVICE = re.compile(
    r"(device|meter|channel|sensor|plug|outlet|entity|host|ger(ä|ae)t)[ _-]?(id|name)?|name|id",
    re.IGNORECASE,
)
_NOT_POWER = re.compile(
    r"factor|faktor|apparent|reactive|schein|blind|energ|volt|current|amp|joule|hour|temp|freq"
    r"|limit|(?<![a-z])(?:[mk]?wh|k?var?|m?[va]|k?j|hz)(?![a-z])",
    re.IGNORECASE,
)


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    def at(self, *columns: int) -> str:
        return " ".join(self.cells[column] for column in columns if column < len(self.cells))

    @property
    def width(self) -> int:
        return max((index + 1 for index, text in enumerate(self.cells) if text), default=0)


def rows_of(text: str, delimiter: str) -> Iterator[Row]:
    """Those that are not empty."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        row = Row(reader.line_num, [cell.strip().lstrip("'\ufeff") for cell in cells[:MAX_COLUMNS]])
        if any(row.cells):
            yield row


def _time_columns(row: Row) -> list[tuple[int, ...]]:
    """A date and a time of day may have a column each."""
    found: list[tuple[int, ...]] = [(i,) for i, text in enumerate(row.cells) if is_moment(text)]
    clocks = [i for i, text in enumerate(row.cells) if CLOCK.fullmatch(text)]
    dates = [i for i, text in enumerate(row.cells) if DATE.fullmatch(text)] if clocks else []
    return found + [(date, min(clocks, key=lambda i: abs(i - date - 0.1))) for date in dates]


def _sample(text: str, delimiter: str) -> list[Row]:
    try:
        return list(islice(rows_of(text, delimiter), _SAMPLE_ROWS))
    except csv.Error:
        return []


def _is_data(row: Row) -> bool:
    times = _time_columns(row)
    return bool(times) and row.width > len(times[0])


def _headings(above: Sequence[Row], width: int) -> list[str]:
    """The row above the figures, joined to the one before if it has only their units."""
    rows = [row for row in above if sum(map(bool, row.cells)) > 1][-2:]
    if len(rows) == 2 and not all(len(text.strip("[]()")) <= 3 for text in rows[1].cells):
        rows = rows[1:]
    return [" ".join(" ".join(row.at(i) for row in rows).split()) for i in range(width)]


class Layout:
    def __init__(self, text: str) -> None:
        samples = {delimiter: _sample(text, delimiter) for delimiter in _DELIMITERS}
        counts = {mark: sum(map(_is_data, rows)) for mark, rows in samples.items()}
        self.delimiter = next(mark for mark in counts if counts[mark] >= max(counts.values()) / 2)
        if not counts[self.delimiter]:
            raise JtraceError(
                f"none of its first {_SAMPLE_ROWS} rows has both a date with a time, and a figure",
                "give a CSV file with watts beside Unix times or times like 2024-02-01T13:00:05Z; "
                "serial dates (45323.54), elapsed seconds and times with no date will not do",
            )
        sample = samples[self.delimiter]
        seen = Counter(columns for row in sample for columns in _time_columns(row))
        self._times = sorted(c for c, rows in seen.items() if rows > max(seen.values()) / 2)
        first = next(i for i, row in enumerate(sample) if self._times[0] in _time_columns(row))
        self.first_line, self.sample = sample[first].line, sample[first:]
        self.headings = _headings(sample[:first], max(row.width for row in self.sample))

    def _label(self, column: int) -> str:
        return brief(self.headings[column]) if self.headings[column] else str(column + 1)

    def _listed(self, columns: Sequence[int]) -> str:
        more = ", ..." if len(columns) > _MAX_LISTED else ""
        return ", ".join(map(self._label, columns[:_MAX_LISTED])) + more

    def _named(self, name: str, option: str) -> int:
        everything = range(len(self.headings))
        matchers: list[Callable[[int], bool]] = [
            lambda i: self.headings[i] == name,
            lambda i: self.headings[i].casefold() == name.casefold().strip(),
            lambda i: str(i + 1) == name,
        ]
        for matches in matchers:
            if len(columns := list(filter(matches, everything))) == 1:
                return columns[0]
        raise JtraceError(
            f"no one column is called {brief(name)}",
            f"give {option} a column's number, or one of {self._listed(everything)}",
        )

    def time_columns(self, name: str | None) -> tuple[int, ...]:
        found = self._times
        if name is not None:
            column = self._named(name, "--meter-time-field")
            if not (found := [columns for columns in found if column in columns]):
                raise JtraceError(
                    f"the column {self._label(column)} has no dates with times",
                    f"give --meter-time-field one of {self._listed([c[0] for c in self._times])}",
                )
        if len(found) > 1:
            raise JtraceError(
                f"the times could be in the columns {self._listed([c[0] for c in found])}",
                "choose one with --meter-time-field",
            )
        return found[0]

    def _is_headed_power(self, column: int) -> bool:
        heading = self.headings[column]
        return bool(_POWER.search(heading) or _UNIT.search(heading))

    def power_column(self, name: str | None) -> int:
        if name is not None:
            return self._named(name, "--meter-field")
        others = [i for i in range(len(self.headings)) if not any(i in c for c in self._times)]
        numeric = [i for i in others if any(split_number(row.at(i)) for row in self.sample)]
        possible = [i for i in others if not _NOT_POWER.search(self.headings[i])]
        found = [i for i in possible if self._is_headed_power(i)]
        found = [i for i in found if i in numeric] or found or [i for i in possible if i in numeric]
        if len(found) == 1 and (self._is_headed_power(found[0]) or numeric == found):
            return found[0]
        cause = "no column is headed as watts"
        if len(found) > 1:
            cause = f"the watts could be in the columns {self._listed(found)}"
        elif others:
            cause += f", among {self._listed(others)}"
        raise JtraceError(cause, "choose one by its name or number with --meter-field")

    def require_one_meter(self) -> None:
        for column, heading in enumerate(self.headings):
            names = {row.at(column) for row in self.sample} - {"", heading}
            if _DEVICE.fullmatch(heading) and 1 < len(names) <= len(self.sample) / 2:
                first, second, *_ = map(brief, sorted(names))
                raise JtraceError(
                    f"its rows are of several meters: the column {self._label(column)} has {first} "
                    f"and {second}",
                    "keep the rows of one",
                )

    def watts_per_unit(self, column: int) -> float:
        # A unit may be run into the name, as in powerKW.
        heading = re.sub(r"(?i)(power|load|draw)([mk]?wh?)\b", r"\1 \2", self.headings[column])
        if re.search(r"(?<![a-z])[mk]?wh(?![a-z])|joule|watt.?hour", heading, re.IGNORECASE):
            raise JtraceError(
                f"the column {self._label(column)} holds energy, not power",
                "choose a column of watts with --meter-field",
            )
        if re.search(r"(?<![A-Za-z])MW(?![A-Za-z])", heading):
            raise JtraceError(
                f"the unit of {self._label(column)} may be mega- or milliwatts",
                "give the watts in one unit with --meter-scale, as in 0.001",
            )
        if unit := _UNIT.search(
            re.sub("(?i)kilowatts?", "kW", re.sub("(?i)milliwatts?", "mW", heading))
        ):
            return WATTS_BY_UNIT[unit[1].replace("mw", "mW")]
        return 1.0
