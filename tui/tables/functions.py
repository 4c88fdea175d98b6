"""Hot functions."""

from collections.abc import Iterable
from operator import attrgetter

from jtrace.export import units
from jtrace.model.functions import hot_functions
from jtrace.model.report import Report
from jtrace.model.stacks import Frame, StackRow
from jtrace.tui.tables.table import Column, Row, Table, name_column, number_column, text_column


def _event_column(event: str) -> Column:
    heading = f"SELF {event}"
    return number_column(
        heading,
        min(24, len(heading) + 1),
        lambda row: row.item.self_events.get(event, 0),
        lambda count: units.count(count, True),
        3,
    )


def function_table(so_far: Report, stacks: Iterable[StackRow]) -> Table:
    functions = hot_functions(stacks)
    total_s = sum(function.self_cpu_s for function in functions) or 1

    def joules(value: float) -> str:
        return units.joules(value, so_far.is_estimated)

    columns = [
        name_column("FUNCTION", 20, 90),
        text_column("MODULE", 12, attrgetter("item.module"), 2, 24),
        number_column("SELF", 7, lambda row: row.item.self_cpu_s / total_s, units.percent),
    ]
    if so_far.energy:
        columns += (
            number_column("SELF ENERGY", 12, attrgetter("item.self_energy_j"), joules),
            number_column("ENERGY", 9, attrgetter("item.energy_j"), joules, 1),
        )
    columns += (
        number_column("SELF TIME", 10, attrgetter("item.self_cpu_s"), units.seconds, 5),
        number_column("TIME", 9, attrgetter("item.cpu_s"), units.seconds, 4),
        *map(_event_column, so_far.sampling.events[1:] if so_far.sampling else ()),
    )
    rows = [Row(Frame(f.name, f.module), f.name, item=f, words=f.module) for f in functions]
    return Table(columns, rows, "No stack has been sampled yet.")
