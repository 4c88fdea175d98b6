"""The JSON report as HTML tables for Jupyter."""

import html
from collections.abc import Iterator, Mapping
from typing import Any

from jtrace.export import units
from jtrace.export.flat_rows import TABLES, flat_rows
from jtrace.export.instrument_table import instrument_cell
from jtrace.model.text import printable

_MAX_ROWS = 50
_LEFT_OUT = ("energy_basis", "depth", "counter_coverage.", "self_counters.")


def _escaped(text: str) -> str:
    # A pair of dollar signs would start a formula.
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def _cell(row: Mapping[str, Any], key: str) -> str:
    value = row[key]
    if key.startswith("instruments."):
        return instrument_cell(value)
    if value is None:
        return units.UNKNOWN
    if isinstance(value, bool) or not isinstance(value, int | float) or key == "pid":
        return str(value)
    if key.endswith("energy_j"):
        return units.joules(value, row["energy_basis"] == "estimated" and "gpu" not in key)
    if key.endswith("bytes"):
        return units.size(round(value))
    if key.endswith("_s") and not key.endswith("_per_s"):
        return units.brief_seconds(value)
    is_scaled = row.get(key.replace("counters.", "counter_coverage.")) is not None
    return units.count(value, is_scaled and key.startswith("counters."))


def _table(report: Mapping[str, Any], table: str) -> Iterator[str]:
    rows = flat_rows(report, table)
    if not rows:
        return
    keys = [
        key
        for key in rows[0]
        if not key.startswith(_LEFT_OUT)
        and (table, key) != ("zones", "name")
        and any(row[key] is not None for row in rows)
    ]
    more = f" (the first {_MAX_ROWS} of {len(rows):,})" if len(rows) > _MAX_ROWS else ""
    yield f"<table><caption>{table}{more}</caption>"
    yield f"<thead><tr>{''.join(f'<th>{_escaped(key)}</th>' for key in keys)}</tr></thead><tbody>"
    for row in rows[:_MAX_ROWS]:
        yield f"<tr>{''.join(f'<td>{_escaped(_cell(row, key))}</td>' for key in keys)}</tr>"
    yield "</tbody></table>"


def render_notebook(report: Mapping[str, Any], subject: str) -> str:
    total, energy = report["total"], report["energy"]
    facts = [units.seconds(report["wall_s"]), f"{units.seconds(total['cpu_s'])} of CPU"]
    if energy and total["energy_j"] is not None:
        joules = units.joules(total["energy_j"], energy["basis"] == "estimated")
        facts.append(f"{joules} ({energy['basis']})")
    if report["exit_code"] is not None:
        facts.append(f"exit code {report['exit_code']}")
    remarks = [f"lost: {kind} {count:,}" for kind, count in report["lost"].items() if count]
    parts = [
        f"<div><p><b>{_escaped(subject)}</b>: {', '.join(facts)}</p>",
        *(part for table in TABLES for part in _table(report, table)),
        *(f"<p><small>{_escaped(text)}</small></p>" for text in (*remarks, *report["notes"])),
        "</div>",
    ]
    return "\n".join(parts)
