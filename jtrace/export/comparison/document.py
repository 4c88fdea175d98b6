"""A comparison as JSON. docs/compare.md describes each key."""

import json

from jtrace import __version__
from jtrace.export.json_report import Json
from jtrace.model.compare.cautions import is_rough
from jtrace.model.compare.comparison import Comparison
from jtrace.model.compare.rows import Pair, Row
from jtrace.model.compare.samples import Side

SCHEMA = 1


def _side(side: Side) -> Json:
    return {
        "name": side.label,
        "samples": len(side.samples),
        "sample_kind": "block" if side.are_blocks else "run",
        "host": side.host and side.host._asdict(),
        "energy_basis": side.energy and side.energy.basis,
        "idle_w": side.energy and side.energy.idle_w,
    }


def _row(pair: Pair, row: Row) -> Json:
    return {
        "scope": row.key.scope,
        "name": row.key.name,
        **({"path": list(row.key.path)} if row.key.scope == "zone" else {}),
        "metric": row.metric,
        "a": row.a,
        "b": row.b,
        "ratio": row.ratio,
        "significant": row.is_significant,
        "ratio_interval": row.ratio_interval and list(row.ratio_interval),
        "p_value": row.p_value,
        "only_in": row.only_in,
        "approximate": is_rough(pair.a, row) or is_rough(pair.b, row),
    }


def render_json(comparison: Comparison) -> str:
    pair = comparison.pair
    document = {
        "schema": SCHEMA,
        "jtrace_version": __version__,
        "a": _side(pair.a),
        "b": _side(pair.b),
        "per_second": pair.as_rates,
        "rows": [_row(pair, row) for row in comparison.rows],
        "limits": [
            {"metric": limit.metric, "above": limit.share, "outcome": outcome, "reason": reason}
            for limit, outcome, reason in comparison.verdicts
        ],
        "warnings": list(comparison.warnings),
        "notes": list(comparison.notes),
    }
    return json.dumps(document, allow_nan=False) + "\n"
