"""What the parts of the log's reader share."""

from typing import NamedTuple

_MAX_SHOWN = 40


class Cell(NamedTuple):
    line: int
    text: str

    def __str__(self) -> str:
        return f"{brief(self.text)} on line {self.line}"


class LogOptions(NamedTuple):
    """Each settles one thing that a log may leave open."""

    field: str | None = None
    time_field: str | None = None
    timezone: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    scale: float | None = None
    clock_offset_s: float = 0.0


def brief(text: str) -> str:
    return repr(text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}...")
