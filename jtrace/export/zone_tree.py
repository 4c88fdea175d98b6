"""The tree of zones, for a terminal."""

import os
from collections.abc import Callable, Sequence

from jtrace.export import units
from jtrace.export.cells import grid, shorten
from jtrace.model.report import Report, ZoneRow
from jtrace.model.text import printable

_MAX_ROWS = 60
_MAX_INDENT_LEVELS = 12
_SITE_COLUMNS = 28

_Column = tuple[str, Callable[[ZoneRow], str]]


def _longest(zones: Sequence[ZoneRow]) -> list[ZoneRow]:
    """In their order, each with the zones around it."""
    kept: set[tuple[str, ...]] = set()
    for zone in sorted(zones, key=lambda zone: -(zone.wall_s or 0)):
        if len(kept) >= _MAX_ROWS:
            break
        kept.update(zone.path[: depth + 1] for depth in range(len(zone.path)))
    return [zone for zone in zones if zone.path in kept]


def _name(zone: ZoneRow) -> str:
    indent = "  " * min(len(zone.path) - 1, _MAX_INDENT_LEVELS)
    return indent + "!" * zone.is_distorted + zone.path[-1]


def _counter_column(event: str) -> _Column:
    return printable(event), lambda zone: units.count(
        zone.metrics.counters[event], event in zone.metrics.counter_coverage
    )


def _cost_columns(report: Report) -> list[_Column]:
    columns: list[_Column] = [
        ("COUNT", lambda zone: units.count(zone.spans)),
        ("WALL", lambda zone: units.brief_seconds(zone.wall_s)),
        ("SELF", lambda zone: units.brief_seconds(zone.self_wall_s)),
        ("CPU", lambda zone: units.brief_seconds(zone.metrics.cpu_s)),
        ("SELF CPU", lambda zone: units.brief_seconds(zone.self_metrics.cpu_s)),
    ]
    if report.energy:
        estimated = report.is_estimated
        columns.append(("ENERGY", lambda zone: units.joules(zone.metrics.energy_j, estimated)))
    return columns + list(map(_counter_column, report.total.counters))


def _throughput(zone: ZoneRow) -> str:
    return f"{units.size(round(zone.bytes_per_s))}/s" if zone.bytes_per_s else units.UNKNOWN


def _site(zone: ZoneRow) -> str:
    return shorten(os.path.basename(zone.site or units.UNKNOWN), _SITE_COLUMNS, keep_end=True)


def _span_columns(zones: Sequence[ZoneRow]) -> list[_Column]:
    columns: list[_Column] = [
        ("MIN", lambda zone: units.brief_seconds(zone.durations.min_s)),
        ("MEAN", lambda zone: units.brief_seconds(zone.durations.mean_s)),
        ("P50", lambda zone: units.brief_seconds(zone.durations.p50_s)),
        ("P99", lambda zone: units.brief_seconds(zone.durations.p99_s)),
        ("MAX", lambda zone: units.brief_seconds(zone.durations.max_s)),
    ]
    if any(zone.bytes for zone in zones):
        columns += [("BYTES", lambda zone: units.size(zone.bytes)), ("RATE", _throughput)]
    if any(zone.site for zone in zones):
        columns.append(("SITE", _site))
    return columns


def zone_lines(report: Report, line_columns: int) -> list[str]:
    if not report.zones:
        return []
    zones, lines = _longest(report.zones), []
    for columns in (_cost_columns(report), _span_columns(zones)):
        cells = [["ZONE", *(heading for heading, _ in columns)]]
        cells += [[_name(zone), *(cell(zone) for _, cell in columns)] for zone in zones]
        lines += grid(cells, line_columns)
    if hidden := len(report.zones) - len(zones):
        lines.append(f"({hidden:,} shorter zones are in the JSON)")
    if report.marker_cost_s is not None:
        legend = "; ! is where that is over 5% of a zone" * any(z.is_distorted for z in zones)
        lines.append(f"A marker costs {units.brief_seconds(report.marker_cost_s)} here{legend}.")
    return lines
