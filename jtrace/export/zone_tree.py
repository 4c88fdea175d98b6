"""The tree of zones, for a terminal."""

from collections.abc import Sequence

from jtrace.export import units
from jtrace.export.cells import grid
from jtrace.export.columns import zone_cost_columns, zone_span_columns
from jtrace.model.report import Report, ZoneRow

_MAX_ROWS = 60
_MAX_INDENT_LEVELS = 12


def longest_zones(zones: Sequence[ZoneRow], limit: int) -> list[ZoneRow]:
    """In their order, each with the zones around it."""
    kept: set[tuple[str, ...]] = set()
    for zone in sorted(zones, key=lambda zone: -(zone.wall_s or 0)):
        if len(kept) >= limit:
            break
        kept.update(zone.path[: depth + 1] for depth in range(len(zone.path)))
    return [zone for zone in zones if zone.path in kept]


def _name(zone: ZoneRow) -> str:
    indent = "  " * min(len(zone.path) - 1, _MAX_INDENT_LEVELS)
    return indent + "!" * zone.is_distorted + zone.path[-1]


def marker_cost_lines(report: Report, zones: Sequence[ZoneRow]) -> list[str]:
    if report.marker_cost_s is None:
        return []
    legend = "; ! is where that is over 5% of a zone" * any(z.is_distorted for z in zones)
    return [f"A marker costs {units.brief_seconds(report.marker_cost_s)} here{legend}."]


def zone_lines(report: Report, line_columns: int) -> list[str]:
    if not report.zones:
        return []
    zones, lines = longest_zones(report.zones, _MAX_ROWS), []
    for columns in (zone_cost_columns(report), zone_span_columns(zones)):
        cells = [["ZONE", *(column.terminal_heading for column in columns)]]
        cells += [[_name(zone), *(column.text(zone) for column in columns)] for zone in zones]
        lines += grid(cells, line_columns)
    if hidden := len(report.zones) - len(zones):
        lines.append(f"({hidden:,} shorter zones are in the JSON)")
    return lines + marker_cost_lines(report, zones)
