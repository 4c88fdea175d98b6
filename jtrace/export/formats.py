"""The formats that `jtrace report` writes, beside the table and JSON."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import NamedTuple

from jtrace.model.report import Report


class Format(NamedTuple):
    render: Callable[[Report, str], str]
    """Takes the report and its subject."""
    detail: int = 1
    """How many times the usual number of steps in time it can use."""


def _on_use(module: str) -> Callable[[Report, str], str]:
    return lambda report, subject: import_module(f"jtrace.export.{module}").render(report, subject)


FORMATS: Mapping[str, Format] = {
    "csv": Format(_on_use("csv_report")),
    "markdown": Format(_on_use("markdown_report")),
    "html": Format(_on_use("html_report"), detail=2),
    "perfetto": Format(_on_use("perfetto_trace"), detail=50),
}
