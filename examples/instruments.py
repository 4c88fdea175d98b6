"""Counts something of the program's own in each phase and zone. Run it as root."""

import sqlite3

import jtrace


class RowsChanged:
    name = "rows-changed"
    unit = "rows"

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def read(self) -> int:
        return self._database.total_changes


database = sqlite3.connect(":memory:")
database.execute("CREATE TABLE numbers (n)")
profiler = jtrace.Profiler(["procfs"], instruments=[RowsChanged(database), jtrace.WallClock()])

with profiler.session() as session:
    session.phase("insert")
    for _ in range(3):
        with jtrace.zone("batch"):
            database.executemany("INSERT INTO numbers VALUES (?)", [(n,) for n in range(1000)])
    session.phase("delete")
    database.execute("DELETE FROM numbers WHERE n < 100")

for phase in session.phases:
    print(f"{phase.name}: {phase.metrics['rows-changed']}")
print(session.report)
