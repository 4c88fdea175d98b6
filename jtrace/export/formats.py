"""The formats that `jtrace report` writes, beside the table and JSON."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from jtrace.model.report import Report

if TYPE_CHECKING:
    from jtrace.export.stack_choice import StackChoice


class Format(NamedTuple):
    render: Callable[[Report, str], str]
    """Takes the report and its subject."""
    detail: int = 1
    """How many times the usual number of steps in time it can use."""


def _on_use(module: str) -> Callable[[Report, str], str]:
    return lambda report, subject: import_module(f"jtrace.export.{module}").render(report, subject)


def _stacks_on_use(module: str) -> "Callable[[StackChoice, str], bytes]":
    return lambda choice, subject: import_module(f"jtrace.export.{module}").render(choice, subject)


FORMATS: Mapping[str, Format] = {
    "csv": Format(_on_use("csv_report")),
    "markdown": Format(_on_use("markdown_report")),
    "html": Format(_on_use("html_report"), detail=2),
    "perfetto": Format(_on_use("perfetto_trace"), detail=50),
}
STACK_FORMATS = {
    "folded": _stacks_on_use("folded_stacks"),
    "pprof": _stacks_on_use("pprof_profile"),
    "perf-script": _stacks_on_use("perf_script"),
}
