"""What the tables hold: a row for each process or cgroup, and the columns that show it."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from jtrace.export import units
from jtrace.model.report import Metrics
from jtrace.model.watch.feed import Snapshot
from jtrace.model.window import UNKNOWN


class Row(NamedTuple):
    key: Hashable
    name: str
    so_far: Metrics
    latest: Metrics | None
    """None if it did not run in the last interval."""
    pid: int | None = None
    cgroup: str = ""
    phase: str = ""
    exited: bool = False


class Column(NamedTuple):
    heading: str
    width: int
    value: Callable[[Row], float | str]
    """What it is sorted by."""
    text: Callable[[Row], str]
    is_text: bool = False
    """Text stands on the left, sorts upwards, and shares the spare width."""
    rank: int = 0
    """On a narrow terminal, the highest rank goes first."""


class Table(NamedTuple):
    columns: list[Column]
    rows: list[Row]


def _rate(snapshot: Snapshot, amount: Callable[[Metrics], float | None]) -> Callable[[Row], float]:
    wall_s = snapshot.latest.wall_s or 1.0
    return lambda row: (amount(row.latest) or 0) / wall_s if row.latest else 0.0


def _energy_columns(snapshot: Snapshot) -> list[Column]:
    latest, so_far = snapshot
    if so_far.energy is None:
        return []
    power_w = _rate(snapshot, lambda m: m.energy_j)
    is_known = latest.total.energy_j is not None
    return [
        Column(
            "POWER",
            8,
            power_w,
            lambda row: units.watts(power_w(row) if is_known else None, 1, latest.is_estimated),
        ),
        Column(
            "ENERGY",
            9,
            lambda row: row.so_far.energy_j or 0,
            lambda row: units.joules(row.so_far.energy_j, so_far.is_estimated),
        ),
    ]


def _gpu_columns(snapshot: Snapshot) -> list[Column]:
    if not any(row.gpu.is_counted for row in snapshot.so_far.gpus):
        return []
    covered_s = max((row.covered_s for row in snapshot.latest.gpus), default=0)
    is_known = snapshot.latest.total.gpu_energy_j is not None

    def energy_j(row: Row) -> float:
        return (row.latest and row.latest.gpu_energy_j) or 0

    def text(row: Row) -> str:
        return units.watts(energy_j(row) if is_known else None, covered_s, estimated=False)

    return [Column("GPU", 8, energy_j, text)]


def _counter_column(snapshot: Snapshot, event: str) -> Column:
    rate = _rate(snapshot, lambda m: m.counters[event])

    def text(row: Row) -> str:
        if row.latest and row.latest.counters[event] is None:
            return units.UNKNOWN
        return units.count(rate(row), bool(row.latest and event in row.latest.counter_coverage))

    return Column(f"{event}/s", max(8, len(event) + 3), rate, text, rank=3)


def _usage_columns(snapshot: Snapshot) -> list[Column]:
    total = snapshot.latest.total
    load = _rate(snapshot, lambda m: m.cpu_s)
    faults = _rate(snapshot, lambda m: m.page_faults)
    switches = _rate(snapshot, lambda m: m.context_switches)
    io = _rate(snapshot, lambda m: (m.read_bytes or 0) + (m.write_bytes or 0))
    columns = [
        *_energy_columns(snapshot),
        *_gpu_columns(snapshot),
        Column("CPU", 6, load, lambda row: units.percent(load(row))),
        Column(
            "TIME",
            9,
            lambda row: row.so_far.cpu_s,
            lambda row: units.seconds(row.so_far.cpu_s),
            rank=2,
        ),
        Column(
            "PEAK RSS",
            9,
            lambda row: row.so_far.peak_rss_bytes or 0,
            lambda row: units.size(row.so_far.peak_rss_bytes),
            rank=1,
        ),
        Column("FAULTS/s", 9, faults, lambda row: units.count(faults(row)), rank=6),
        Column("SWITCHES/s", 11, switches, lambda row: units.count(switches(row)), rank=7),
    ]
    if total.read_bytes is not None:
        columns.append(Column("I/O/s", 8, io, lambda row: units.size(round(io(row))), rank=5))
    events = (event for event, count in snapshot.so_far.total.counters.items() if count is not None)
    return columns + [_counter_column(snapshot, event) for event in events]


def _text_column(heading: str, width: int, text: Callable[[Row], str], rank: int = 0) -> Column:
    return Column(heading, width, text, text, is_text=True, rank=rank)


def process_table(snapshot: Snapshot) -> Table:
    """Those that are alive, and those that exited in the last interval."""
    so_far, latest = (
        {p.name if p.id is None else p.id: p for p in report.processes}
        for report in (snapshot.so_far, snapshot.latest)
    )
    shown = {key: process for key, process in so_far.items() if not process.exited} | latest
    rows = [
        Row(
            key,
            process.name if process.processes == 1 else f"{process.name} x{process.processes}",
            so_far.get(key, process).metrics,
            latest[key].metrics if key in latest else None,
            process.pid,
            process.cgroup or "",
            "" if process.phase in (None, UNKNOWN) else str(process.phase),
            process.exited,
        )
        for key, process in shown.items()
    ]
    columns = [
        Column("PID", 7, lambda row: row.pid or 0, lambda row: str(row.pid or units.UNKNOWN)),
        _text_column("NAME", 15, lambda row: row.name),
        *_usage_columns(snapshot),
        _text_column("PHASE", 9, lambda row: row.phase, rank=1),
        _text_column("CGROUP", 16, lambda row: row.cgroup, rank=4),
    ]
    return Table(columns, rows)


def cgroup_table(snapshot: Snapshot) -> Table:
    latest = {cgroup.path: cgroup.metrics for cgroup in snapshot.latest.cgroups}
    rows = [Row(path, path, metrics, latest.get(path)) for path, metrics in snapshot.so_far.cgroups]
    return Table(
        [_text_column("CGROUP", 28, lambda row: row.name), *_usage_columns(snapshot)], rows
    )
