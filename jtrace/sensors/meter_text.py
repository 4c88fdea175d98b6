"""Finding the watts in what a wall meter says. What is unclear is refused, never guessed."""

import json
import re
import time
from collections.abc import Iterator, Sequence

from jtrace.model.meters import MAX_WATTS, WallMeter
from jtrace.sensors.sampling import Track

MAX_LINE_BYTES = 16_384
# Of a flood, this many lines stand for each read.
_MAX_LINES_A_READ = 50

_QUANTITY = (
    r"(?P<number>[-+]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"\s*(?P<unit>mW|kW|[Ww](?:atts?)?)?"
)
_PLAIN_LINE = re.compile(rf"(?:(?i:power|watts?|p)\s*[:=]\s*)?{_QUANTITY}")
_WATTS_BY_UNIT = {"mW": 1e-3, "kW": 1e3}
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class NoWattsError(Exception):
    """Its text follows the meter's name in a note. It quotes no value, which might be a secret."""


def _watts_of(match: re.Match[str] | None, otherwise: str) -> float:
    if match is None:
        raise NoWattsError(otherwise)
    if re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", match["number"]):
        raise NoWattsError("gave a number like 1,234, which reads two ways; make it use a point")
    return float(match["number"].replace(",", ".")) * _WATTS_BY_UNIT.get(match["unit"], 1)


def _likely_paths(value: object, path: str = "", depth: int = 0) -> Iterator[str]:
    if isinstance(value, dict | list) and depth < 6:
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _likely_paths(inner, f"{path}.{key}", depth + 1)
    elif isinstance(value, int | float) and re.search("power|watt", path, re.IGNORECASE):
        yield path[1:80]


def _at_path(value: object, path: str) -> object:
    """A key may itself hold dots."""
    if isinstance(value, list):
        value = {str(index): inner for index, inner in enumerate(value)}
    if not isinstance(value, dict):
        return None
    if path in value:
        return value[path]
    keys = (key for key in value if path.startswith(f"{key}."))
    found = (_at_path(value[key], path[len(key) + 1 :]) for key in keys)
    return next((inner for inner in found if inner is not None), None)


def _from_json(text: str, field: str | None) -> float:
    try:
        document = json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        raise NoWattsError(
            "gave JSON that is not valid; a command must put it on one line"
        ) from None
    value = _at_path(document, field) if field else None
    if isinstance(value, float):
        return value
    likely = ", ".join(list(_likely_paths(document))[:4])
    remedy = "give the path to the watts with --meter-field" + f" (perhaps {likely})" * bool(likely)
    lack = f"gave no number at {field!r}" if field else "gave JSON"
    quantity = re.fullmatch(_QUANTITY, value.strip()) if isinstance(value, str) else None
    return _watts_of(quantity, f"{lack}; {remedy}")


def _from_line(text: str, field: str | None) -> float:
    if field is None:
        lack = "gave text that is not just a number of watts; choose a part with --meter-field"
        return _watts_of(_PLAIN_LINE.fullmatch(text), lack)
    if field.isdecimal():
        separator = next((mark for mark in ";\t," if mark in text.rstrip(";")), None)
        cells = text.rstrip(";").split(separator)[int(field) - 1 : int(field)]
        match = re.fullmatch(_QUANTITY, cells[0].strip()) if cells else None
    else:
        pattern = (
            rf"(?<!\w){re.escape(field)}\s*[:=]?\s*(?<![\w]){_QUANTITY}(?![\w.]|,[0-9]|\s*k?Wh)"
        )
        match = re.search(pattern, text)
    return _watts_of(match, f"gave no number for the field {field!r}; check --meter-field")


def power_uw(text: str, wanted: WallMeter) -> int:
    text = _COLOURS.sub("", text).strip().removeprefix("\ufeff")
    is_json = re.match(r'\{|\[\s*(?:["{\[]|[-0-9.]+\s*[,\]]$|[-0-9.]+\s*,)', text)
    watts = (_from_json if is_json else _from_line)(text, wanted.field) * wanted.scale
    if not 0 <= watts <= MAX_WATTS:
        raise NoWattsError(f"gave a power outside 0 to {MAX_WATTS:,} W; check --meter-scale")
    return round(watts * 1e6)


class LineReader:
    """Turns a stream of bytes into readings. Lines with no watts, such as banners, are skipped."""

    def __init__(self, wanted: WallMeter, track: Track) -> None:
        self._wanted = wanted
        self._track = track
        self._rest = b""
        self._is_mid_line = False
        self.has_given = False
        self.refusal: str | None = None

    def restart(self, *, is_mid_line: bool = False) -> None:
        self._rest, self._is_mid_line, self.has_given, self.refusal = b"", is_mid_line, False, None

    def feed(self, data: bytes) -> None:
        *lines, self._rest = re.split(rb"[\r\n]", self._rest + data)
        if lines and self._is_mid_line:
            lines, self._is_mid_line = lines[1:], False
        if len(self._rest) > MAX_LINE_BYTES:
            self._rest, self._is_mid_line = b"", True
            self.refusal = f"gave a line of over {MAX_LINE_BYTES // 1024} KiB"
        self._add([line for line in lines if line.strip()][-_MAX_LINES_A_READ:])

    def _add(self, lines: Sequence[bytes]) -> None:
        powers_uw = []
        for line in lines:
            try:
                powers_uw.append(power_uw(line.decode(errors="replace"), self._wanted))
            except NoWattsError as error:
                self.refusal = str(error)
        if powers_uw:
            self.has_given = True
            self._track.add_power(time.monotonic_ns(), sum(powers_uw) // len(powers_uw))
        self._track.pending_note = None if self.has_given else self.refusal
