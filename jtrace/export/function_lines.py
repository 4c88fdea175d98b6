"""The table of hot functions."""

from collections.abc import Iterable

from jtrace.export import units
from jtrace.export.cells import grid, shorten
from jtrace.export.columns import Column, figure, joules_column
from jtrace.model.functions import FunctionRow, python_functions
from jtrace.model.report import Report
from jtrace.model.stacks import PYTHON_PREFIX
from jtrace.model.text import printable

_MAX_ROWS = 15
_MODULE_COLUMNS = 16
_WIDE_COLUMNS = 110
# Without frame pointers, a few stray samples still have a Python function.
_LEAST_PYTHON_SHARE = 0.1


def _event_column(event: str) -> Column[FunctionRow]:
    def count(function: FunctionRow) -> int:
        return function.self_events.get(event, 0)

    heading = f"self {printable(event)}"
    return Column(heading, count, lambda row: units.count(count(row), True), is_verbatim=True)


def function_columns(report: Report) -> list[Column[FunctionRow]]:
    def share(function: FunctionRow) -> float:
        return function.self_cpu_s / report.total.cpu_s if report.total.cpu_s else 0

    columns: list[Column[FunctionRow]] = [
        Column("Self", share, lambda function: units.percent(share(function))),
        figure("Self CPU", "self_cpu_s", units.seconds),
        figure("CPU", "cpu_s", units.seconds),
    ]
    if report.energy:
        columns += (
            joules_column(heading, field, estimated=report.is_estimated)
            for heading, field in (("Self energy", "self_energy_j"), ("Energy", "energy_j"))
        )
    return columns + list(map(_event_column, report.sampling.events[1:] if report.sampling else ()))


def sampling_legend(report: Report) -> str:
    assert report.sampling
    frequency_hz, (event, *_) = report.sampling
    samples = sum(row.samples for row in report.stacks if row.event == event)
    counted = f"{samples:,} sample{'s' * (samples != 1)}"
    return f"Spread by {counted} of {printable(event)} at {frequency_hz:,} Hz."


def _sum(functions: tuple[FunctionRow, ...]) -> FunctionRow:
    energies_j = [f.self_energy_j for f in functions if f.self_energy_j is not None]
    events = {e: sum(f.self_events[e] for f in functions) for e in functions[0].self_events}
    return functions[0]._replace(
        self_cpu_s=sum(function.self_cpu_s for function in functions),
        self_energy_j=sum(energies_j) if energies_j else None,
        self_events=events,
    )


def _as_python(function: FunctionRow) -> FunctionRow:
    """The interpreter writes `py::NAME:PATH`."""
    name, _, path = function.name.removeprefix(PYTHON_PREFIX).partition(":")
    return function._replace(name=name, module=path.rpartition("/")[2])


def _table(
    headings: tuple[str, str], functions: Iterable[FunctionRow], report: Report, line_columns: int
) -> list[str]:
    """With one row for the rest, so that the functions' own figures add up."""
    columns = function_columns(report)
    if line_columns < _WIDE_COLUMNS:  # names need the room
        columns = [column for column in columns if column.heading not in ("Self CPU", "Energy")]
    busy = tuple(f for f in functions if f.self_cpu_s or any(f.self_events.values()))
    cells = [[*headings, *(column.terminal_heading for column in columns)]]
    cells += (
        [row.name, shorten(row.module, _MODULE_COLUMNS), *(c.text(row) for c in columns)]
        for row in busy[:_MAX_ROWS]
    )
    if rest := busy[_MAX_ROWS:]:
        own = (c.text(_sum(rest)) if c.heading.lower().startswith("self") else "" for c in columns)
        cells.append([f"({len(rest):,} more)", "", *own])
    return grid(cells, line_columns)


def function_lines(report: Report, line_columns: int) -> list[str]:
    lines = _table(("FUNCTION", "MODULE"), report.functions, report, line_columns)
    lines.append(sampling_legend(report))
    in_python = python_functions(report.stacks)
    if sum(f.self_cpu_s for f in in_python) > _LEAST_PYTHON_SHARE * report.total.cpu_s:
        headings = "PYTHON FUNCTION", "FILE"
        lines += _table(headings, map(_as_python, in_python), report, line_columns)
        lines.append("The same samples, by the innermost Python function.")
    return lines
