"""The report as tables for a terminal."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jtrace.export import units
from jtrace.export.cells import MIN_NAME_COLUMNS, grid, shorten, width
from jtrace.export.energy_lines import energy_lines, gpu_carbon_lines
from jtrace.export.gpu_report import gpu_lines, phase_board_lines
from jtrace.export.meter_lines import meter_lines
from jtrace.export.zone_tree import zone_lines
from jtrace.model.report import Metrics, Report
from jtrace.model.text import printable
from jtrace.model.window import START_PHASE, UNKNOWN

_MAX_ROWS = {"PHASE": 40, "PROCESS": 10, "CGROUP": 10}
_TEXT_COLUMNS = 100


class _Row(NamedTuple):
    name: str
    own_cells: Sequence[str]
    metrics: Metrics


_Column = tuple[str, Callable[[Metrics], str]]


def _known_sum(values: Iterable[float | None]) -> float | None:
    known = list(values)
    return None if None in known else sum(value or 0 for value in known)


def _whole_sum(values: Iterable[int | None]) -> int | None:
    total = _known_sum(values)
    return None if total is None else int(total)


def _sum_metrics(parts: Sequence[Metrics]) -> Metrics:
    return Metrics(
        cpu_s=sum(part.cpu_s for part in parts),
        energy_j=_known_sum(part.energy_j for part in parts),
        gpu_energy_j=_known_sum(part.gpu_energy_j for part in parts),
        page_faults=sum(part.page_faults for part in parts),
        context_switches=sum(part.context_switches for part in parts),
        peak_rss_bytes=max(part.peak_rss_bytes or 0 for part in parts) or None,
        read_bytes=_whole_sum(part.read_bytes for part in parts),
        write_bytes=_whole_sum(part.write_bytes for part in parts),
        counters={
            name: _whole_sum(part.counters[name] for part in parts) for name in parts[0].counters
        },
        counter_coverage={name: 0 for part in parts for name in part.counter_coverage},
    )


def _costliest(rows: Sequence[_Row], limit: int) -> list[_Row]:
    """In their order, with one row for the rest, so that the table still adds up."""
    if len(rows) <= limit + 1:
        return list(rows)
    costs = [(-(row.metrics.gpu_energy_j or 0), -row.metrics.cpu_s) for row in rows]
    kept = set(sorted(range(len(rows)), key=costs.__getitem__)[:limit])
    rest = [row.metrics for index, row in enumerate(rows) if index not in kept]
    summary = _Row(f"({len(rest):,} more)", [""] * len(rows[0].own_cells), _sum_metrics(rest))
    return [*(rows[index] for index in sorted(kept)), summary]


def _main_columns(report: Report) -> list[_Column]:
    columns: list[_Column] = [("CPU", lambda m: units.seconds(m.cpu_s))]
    if report.energy:
        columns.append(("ENERGY", lambda m: units.joules(m.energy_j, report.is_estimated)))
    if any(row.gpu.is_counted for row in report.gpus):
        columns.append(("GPU ENERGY", lambda m: units.joules(m.gpu_energy_j, estimated=False)))
    return [
        *columns,
        ("FAULTS", lambda m: units.count(m.page_faults)),
        ("SWITCHES", lambda m: units.count(m.context_switches)),
        ("PEAK RSS", lambda m: units.size(m.peak_rss_bytes)),
    ]


def _instructions_per_cycle(metrics: Metrics) -> str:
    instructions, cycles = metrics.counters["instructions"], metrics.counters["cycles"]
    if instructions is None or not cycles:
        return units.UNKNOWN
    is_scaled = bool({"instructions", "cycles"} & metrics.counter_coverage.keys())
    return f"{'~' * is_scaled}{instructions / cycles:.2f}"


def _counter_column(event: str) -> _Column:
    return event, lambda m: units.count(m.counters[event], event in m.counter_coverage)


def _extra_columns(total: Metrics) -> list[_Column]:
    columns: list[_Column] = []
    if total.read_bytes or total.write_bytes:
        columns.append(("READ", lambda m: units.size(m.read_bytes)))
        columns.append(("WRITTEN", lambda m: units.size(m.write_bytes)))
    columns += map(_counter_column, total.counters)
    if {"instructions", "cycles"} <= total.counters.keys():
        columns.append(("IPC", _instructions_per_cycle))
    return columns


def _table(
    report: Report, headings: Sequence[str], rows: Sequence[_Row], line_columns: int
) -> list[str]:
    columns = _main_columns(report) + _extra_columns(report.total)
    rows = _costliest(rows, _MAX_ROWS[headings[0]])
    if len(rows) != 1:
        rows.append(_Row("total", [""] * (len(headings) - 1), report.total))
    cells = [[*headings, *(printable(heading) for heading, _ in columns)]]
    cells += [
        [row.name, *row.own_cells, *(cell(row.metrics) for _, cell in columns)] for row in rows
    ]
    return grid(cells, line_columns)


def _wrapped(label: str, text: str, line_columns: int) -> list[str]:
    lines = [label]
    for word in printable(text).split(" "):
        if width(lines[-1]) + 1 + width(word) > line_columns and lines[-1].strip() not in (
            "",
            label,
        ):
            lines.append(" " * len(label))
        lines[-1] += " " + word
    return lines


def render_table(report: Report, subject: str, line_columns: int) -> str:
    load = units.percent(report.total.cpu_s / report.wall_s if report.wall_s else 0)
    summary = f": {units.seconds(report.wall_s)}, {load} of one CPU"
    if report.exit_code is not None:
        summary += f", exit code {report.exit_code}"
    lines = [shorten(subject, max(MIN_NAME_COLUMNS, line_columns - len(summary))) + summary]

    if any(phase.name not in (START_PHASE, UNKNOWN) for phase in report.phases):
        phases = [
            _Row(
                p.name + " *" * bool(report.is_below_resolution(p)),
                [units.count(p.occurrences), units.seconds(p.wall_s)],
                p.metrics,
            )
            for p in report.phases
        ]
        lines += _table(report, ["PHASE", "COUNT", "WALL"], phases, line_columns)
        if any(map(report.is_below_resolution, report.phases)):
            lines.append("* Too brief for the sensor: its energy is a share of a longer time's.")
        lines += phase_board_lines(report.phases, report.gpus, line_columns)
    lines += zone_lines(report, line_columns)
    processes = [
        _Row(
            p.name,
            [f"({p.processes:,})" if p.processes > 1 else str(p.pid or units.UNKNOWN)],
            p.metrics,
        )
        for p in report.processes
    ]
    lines += _table(report, ["PROCESS", "PID"], processes, line_columns)
    if len(report.cgroups) > 1:
        cgroups = [_Row(cgroup.path, [], cgroup.metrics) for cgroup in report.cgroups]
        lines += _table(report, ["CGROUP"], cgroups, line_columns)

    if report.energy:
        lines += ["", *energy_lines(report.energy, report.wall_s), *gpu_carbon_lines(report)]
    lines += [""] * bool(report.gpus) + gpu_lines(report.gpus)
    lines += meter_lines(report, line_columns)
    losses = ", ".join(f"{kind} {count:,}" for kind, count in report.lost.items() if count)
    remarks = [("lost:", losses)] * bool(losses) + [("note:", note) for note in report.notes]
    lines += [""] * bool(remarks)
    for label, text in remarks:
        lines += _wrapped(label, text, min(line_columns, _TEXT_COLUMNS))
    return "\n".join(lines) + "\n"
