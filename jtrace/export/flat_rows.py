"""A table of the JSON report as rows with no nesting, for data frames."""

from collections.abc import Mapping
from typing import Any

TABLES = ("phases", "zones", "processes", "cgroups")


def _flat(row: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": inner for name, inner in _flat(value).items()}
        elif key == "path" and isinstance(value, list):
            flat |= {"path": "/".join(value), "name": value[-1], "depth": len(value) - 1}
        else:
            flat[key] = value
    return flat


def flat_rows(report: Mapping[str, Any], table: str) -> list[dict[str, Any]]:
    """Every row has the same keys, and says whether its joules are measured or estimated."""
    basis = report["energy"]["basis"] if report["energy"] else None
    rows = [_flat(row) | {"energy_basis": basis} for row in report[table]]
    blank = dict.fromkeys(key for row in rows for key in row)
    return [blank | row for row in rows]
