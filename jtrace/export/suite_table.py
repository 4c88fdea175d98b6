"""A suite's statistics as a table for a terminal."""

from collections.abc import Mapping
from typing import Any

from jtrace.export import units
from jtrace.export.cells import grid, shorten

_HEADINGS = ("EXECUTABLE", "BUILD", "RUNS", "REAL", "STDEV", "USER", "KERNEL", "ENERGY", "RESULT")
_BUILD_COLUMNS = 24

_Entry = Mapping[str, Any]


def _seconds(value: float | None) -> str:
    return units.UNKNOWN if value is None else units.seconds(value)


def _cells(executable: str, build: str, entry: _Entry) -> list[str]:
    times_s = (entry["real_s"], entry["stdev"]["real_s"], entry["user_s"], entry["kernel_s"])
    return [
        executable,
        shorten(build, _BUILD_COLUMNS),
        units.count(len(entry["runs"])),
        *map(_seconds, times_s),
        units.joules(entry["energy_j"], entry["energy_basis"] == "estimated"),
        "ok" if entry["ok"] else "failed" if False in entry["steps"].values() else "stopped",
    ]


def suite_lines(stats: Mapping[str, Mapping[str, _Entry]], line_columns: int) -> list[str]:
    """The builds of each executable come together."""
    executables = dict.fromkeys(name for entries in stats.values() for name in entries)
    rows = [
        _cells(executable, build, entries[executable])
        for executable in executables
        for build, entries in stats.items()
        if executable in entries
    ]
    return grid([_HEADINGS, *rows], line_columns)
