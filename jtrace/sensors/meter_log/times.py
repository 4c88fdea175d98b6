"""A column of times: Unix time, ISO 8601, or a date as spreadsheets write it."""

import functools
import re
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from decimal import Decimal

from jtrace.errors import JtraceError, UsageError
from jtrace.sensors.meter_log.cells import Cell, LogOptions, brief

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_OFFSET = r"[-+][0-9]{1,2}(?::?[0-9]{2})?"
_DATE = (
    r"(?:[a-z]{3,9},? )?(?P<date>[0-9]{1,4}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{1,4}|[0-9]{8}"
    rf"|[0-9]{{1,2}}[-. ]+{_MONTH}[-, ]+[0-9]{{2,4}}|{_MONTH} +[0-9]{{1,2}},? [0-9]{{4}})"
)
_CLOCK = (
    r"(?P<clock>[0-9]{1,2}:[0-9]{2}(?::[0-9]{2})?|(?<=T)[0-9]{6})(?:[.,](?P<fraction>[0-9]{1,9}))?"
    rf"\s?(?P<half>[ap]\.?m\.?)?\s?(?P<zone>(?:Z|UTC|GMT)?{_OFFSET}|[a-z]{{1,5}})?"
)
DATE = re.compile(_DATE, re.IGNORECASE)
CLOCK = re.compile(_CLOCK, re.IGNORECASE)
_MOMENT = re.compile(rf"{_DATE}(?:T|,?\s+|_){_CLOCK}", re.IGNORECASE)
# Ten digits are seconds; each further three are a finer unit.
_UNIX = re.compile(r"([1-3][0-9]{9}(?:[0-9]{3}){0,3})(?:[.,]([0-9]{0,12}))?")
_GROUPED = re.compile(r"[1-3]([.,\s'\u2019])[0-9]{3}(?:\1[0-9]{3}){2,5}(?:(?!\1)[.,][0-9]*)?")


def _unix_ns(text: str) -> int | None:
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not (match := _UNIX.fullmatch(text)):
        return None
    return int(Decimal(f"{match[1]}.{match[2] or 0}").scaleb(19 - len(match[1])))


def is_moment(text: str) -> bool:
    return _unix_ns(text) is not None or bool(_MOMENT.fullmatch(text))


@functools.lru_cache
def _fixed_zone(text: str) -> tzinfo | None:
    match = re.fullmatch(r"(?:Z|UTC|GMT)?(?:([-+])([01]?[0-9])(?::?([0-5][0-9]))?)?", text.upper())
    if not text or not match:
        return None
    offset = timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset)


def _named_zone(name: str) -> tzinfo | None:
    """None is this machine's own."""
    from zoneinfo import ZoneInfo

    try:
        return None if name == "local" else _fixed_zone(name) or ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise UsageError(
            f"there is no time zone {brief(name)}",
            "give --meter-timezone one like UTC, local, UTC+02:00 or Europe/Berlin",
        ) from None


def _numbers_with_year_last(date: str) -> list[int] | None:
    parts = re.split(r"[-/.] ?", date)
    is_such = len(parts) == 3 and all(map(str.isdecimal, parts)) and len(parts[0]) <= 2
    return list(map(int, parts)) if is_such else None


def _date_order(cells: Sequence[Cell]) -> str:
    unclear = None
    for cell in cells:
        match = _MOMENT.fullmatch(cell.text)
        if match and (numbers := _numbers_with_year_last(match["date"])):
            first, second, _ = numbers
            if first > 12 or second > 12 or "." in match["date"]:  # no one writes M.D.Y
                return "mdy" if second > 12 else "dmy"
            unclear = unclear or (cell if first != second else None)
    if unclear:
        raise JtraceError(
            f"{unclear} may have its day or its month first",
            "say which with --meter-date-order dmy or --meter-date-order mdy",
        )
    return "dmy"


@functools.lru_cache
def _year_month_day(date: str, order: str) -> tuple[int, int, int]:
    numbers = [int(digits) for digits in re.findall("[0-9]+", date)]
    if name := re.search("[a-z]{3}", date.lower()):
        (day, year), month = numbers, _MONTHS.index(name[0]) + 1
    elif len(numbers) == 1:
        year, month, day = int(date[:4]), int(date[4:6]), int(date[6:])
    elif _numbers_with_year_last(date):
        day, month, year = (numbers[order.index(letter)] for letter in "dmy")
    else:
        year, month, day = numbers
    return year + 2000 * (year < 100), month, day


def _wall_clock(match: re.Match[str], order: str) -> datetime:
    hour, minute, second, *_ = (*map(int, re.findall("[0-9]{1,2}", match["clock"])), 0)
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"][0] in "pP")
    microsecond = int((match["fraction"] or "").ljust(6, "0")[:6])
    return datetime(*_year_month_day(match["date"], order), hour, minute, second, microsecond)


class TimeColumn:
    """`trace_ns` is the time that matters: an hour that the clocks repeat is harmless elsewhere."""

    def __init__(
        self, heading: str, cells: Sequence[Cell], options: LogOptions, trace_ns: range
    ) -> None:
        stated = re.search(rf"(?<![A-Z])(?:UTC|GMT)(?:{_OFFSET})?(?![A-Z])", heading.upper())
        self._zone_name = options.timezone or (stated[0] if stated else None)
        self._zone = _named_zone(self._zone_name) if self._zone_name else None
        self._order = options.date_order or _date_order(cells)
        self._trace_ns = trace_ns

    def unix_ns(self, cell: Cell) -> int | None:
        """None if it is no time."""
        if (time_ns := _unix_ns(cell.text)) is not None:
            return time_ns
        if not (match := _MOMENT.fullmatch(cell.text)):
            return None
        zone = _fixed_zone(match["zone"] or "")
        if zone is None and self._zone_name is None:
            raise JtraceError(
                f"{cell} does not say how far it is from UTC",
                "give the log's time zone, as in --meter-timezone UTC, local or Europe/Berlin",
            )
        try:
            moment = _wall_clock(match, self._order).replace(tzinfo=zone or self._zone)
            first_ns = round(moment.timestamp() * 1e6) * 1000
            second_ns = round(moment.replace(fold=1).timestamp() * 1e6) * 1000
        except (ValueError, OverflowError):
            return None
        if first_ns != second_ns and (first_ns in self._trace_ns or second_ns in self._trace_ns):
            raise JtraceError(
                f"{cell} lies in the hour in which the clocks changed",
                "keep one side's rows, and give their offset, as in --meter-timezone UTC+01:00",
            )
        return first_ns
