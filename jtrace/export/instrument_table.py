"""Users' instruments by phase and zone, for a terminal."""

from collections.abc import Mapping
from typing import Any

from jtrace.export.cells import pad, shorten, width
from jtrace.export.units import UNKNOWN

_MAX_ROWS = 40
_MAX_CELL_COLUMNS = 40


def instrument_cell(value: int | float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


def render_instruments(report: Mapping[str, Any]) -> str:
    """From the JSON report. Empty if it has no instruments."""
    headings = [f"{name} ({unit})" for name, unit in report.get("instrument_units", {}).items()]
    lines = []
    for table, heading in (("phases", "PHASE"), ("zones", "ZONE")):
        if not (headings and (rows := report[table])):
            continue
        cells = [[heading, *headings]] + [
            [
                "/".join(row["path"]) if table == "zones" else row["name"],
                *map(instrument_cell, row["instruments"].values()),
            ]
            for row in rows[:_MAX_ROWS]
        ]
        cells = [[shorten(cell, _MAX_CELL_COLUMNS, keep_end=True) for cell in row] for row in cells]
        widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
        lines.append("")
        for row in cells:
            lines.append("  ".join(pad(c, widths[i], left=not i) for i, c in enumerate(row)))
        if len(rows) > _MAX_ROWS:
            lines.append(f"({len(rows) - _MAX_ROWS:,} more)")
    return "".join(f"{line}\n" for line in lines)
