"""A column of watts, with decimal points or commas."""

import re
from collections.abc import Iterable, Sequence

from jtrace.errors import JtraceError
from jtrace.model.meters import MAX_WATTS
from jtrace.sensors.meter_log.cells import Cell

WATTS_BY_UNIT = {"mW": 1e-3, "W": 1.0, "w": 1.0, "kW": 1e3, "kw": 1e3, "KW": 1e3}

_NUMBER = re.compile(r"([-+]?[.,]?[0-9][0-9.,]{0,40}(?:[eE][-+]?[0-9]{1,2})?)(mW|[kK]?W|k?w)?")
_SPACES_IN_DIGITS = re.compile(r"(?<=[0-9])[\s'\u2019](?=[0-9]{3}(?![0-9])|[mkK]?[Ww]$)")
_TWO_WAYS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_OTHER_MARK = {".": ",", ",": "."}
_VALID_BY_MARK = {
    mark: re.compile(rf"[-+]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:\{other}[0-9]{{3}})+)(?:\{mark}[0-9]*)?")
    for mark, other in _OTHER_MARK.items()
}


def split_number(text: str) -> tuple[str, str | None] | None:
    """Its digits and marks, and its unit."""
    match = _NUMBER.fullmatch(text) or _NUMBER.fullmatch(
        _SPACES_IN_DIGITS.sub("", text.replace("\u2212", "-"))
    )
    return (match[1], match[2]) if match else None


def _is_valid(digits: str, mark: str) -> bool:
    return bool(_VALID_BY_MARK[mark].fullmatch(digits.lower().partition("e")[0]))


def _shown_mark(texts: Iterable[str]) -> str | None:
    """That of the first number that reads in only one way."""
    for digits, _ in filter(None, map(split_number, texts)):
        marks = [mark for mark in _OTHER_MARK if _is_valid(digits, mark)]
        if len(marks) == 1:
            return marks[0]
    return None


def decimal_mark(cells: Sequence[Cell], nearby: Iterable[str], delimiter: str, scale: float) -> str:
    """`nearby` are cells of other columns."""
    if mark := _shown_mark(cell.text for cell in cells):
        return mark
    numbers = [(cell, *parts) for cell in cells if (parts := split_number(cell.text))]
    unclear = [number for number in numbers if _TWO_WAYS.fullmatch(number[1])]
    if not unclear:
        return "."
    cell, digits, _ = unclear[0]
    mark = digits[-4]
    largest_w = max(
        int(text.replace(text[-4], "")) * (WATTS_BY_UNIT[unit] if unit else scale)
        for _, text, unit in unclear
    )
    is_plain_csv = delimiter == "," and mark == "." and len(unclear) == len(numbers)
    if is_plain_csv or largest_w >= MAX_WATTS or _shown_mark(nearby) == mark:
        return mark
    raise JtraceError(
        f"{cell} may have decimals or thousands",
        "give the decimal mark with --meter-decimal point or --meter-decimal comma",
    )


def power_uw(cell: Cell, mark: str, scale: float) -> int | None:
    """None for a cell that says that there was no reading. A unit in the cell beats `scale`."""
    parts = split_number(cell.text)
    if parts is None and not re.search("[0-9]", cell.text.removesuffix("/0!")):
        return None
    if parts is None or not _is_valid(parts[0], mark):
        raise JtraceError(
            f"{cell} is not a number of watts with a decimal {'point' if mark == '.' else 'comma'}",
            "correct or empty that cell, or choose another column with --meter-field",
        )
    digits, unit = parts
    value = float(digits.replace(_OTHER_MARK[mark], "").replace(mark, "."))
    watts = value * (WATTS_BY_UNIT[unit] if unit else scale)
    return round(watts * 1e6) if 0 <= watts <= MAX_WATTS else None
