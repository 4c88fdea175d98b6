"""The formats that `jtrace report` writes, beside the table and JSON."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from jtrace.model.report import Report


class Format(NamedTuple):
    render: Callable[[Report, str], str]
    """Takes the report and its subject."""
    detail: int = 1
    """How many times the usual number of steps in time it can use."""


FORMATS: Mapping[str, Format] = {}
