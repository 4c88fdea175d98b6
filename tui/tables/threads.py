"""The threads of the process that is open."""

from jtrace.model.watch.feed import Figures
from jtrace.model.watch.opened import Opened
from jtrace.tui.tables.amounts import AmountMaker, without_rates
from jtrace.tui.tables.table import Column, Row, Table, name_column


def thread_table(figures: Figures, opened: Opened) -> Table:
    maker = AmountMaker(figures, opened.latest.open_s)
    so_far, latest, living = opened.so_far.threads, opened.latest.threads, opened.living_threads
    rows = [
        Row(
            thread,
            opened.thread_names.get(thread) or "-",
            maker.of(so_far.get(thread, maker.nothing), latest.get(thread)),
            is_gone=opened.process.exited or thread not in living,
            words=str(thread),
        )
        for thread in sorted(living | so_far.keys())
    ]
    if not opened.latest.open_s:
        rows = [row._replace(amounts=without_rates(row.amounts)) for row in rows]
    columns = [
        Column("TID", 7, lambda row: row.key, lambda row: str(row.key)),
        name_column("THREAD", 16, 18),
        *maker.columns(memory=None, has_gpus=False),
    ]
    return Table(columns, rows)
