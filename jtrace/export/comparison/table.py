"""A comparison as tables for a terminal."""

from collections.abc import Iterator, Sequence

from jtrace.export.cells import MIN_NAME_COLUMNS, grid, shorten
from jtrace.export.comparison import words
from jtrace.export.metric_text import metric_label
from jtrace.export.table import TEXT_COLUMNS, wrapped
from jtrace.model.compare.cautions import lettered
from jtrace.model.compare.comparison import Comparison
from jtrace.model.compare.rows import Pair, Row
from jtrace.model.compare.samples import TOTAL, Key

_MAX_NAMES = {"phase": 20, "executable": 40}
_USUAL_MAX_NAMES = 10
_MAX_ONE_SIDED_NAMES = 10
_HEADINGS = ("A", "B", "CHANGE", "95% INTERVAL", "")


def _cells(pair: Pair, row: Row) -> list[str]:
    return [metric_label(row.metric), *words.figure_texts(pair, row), words.direction(row)]


def _usual_metrics(pair: Pair, scope: str) -> set[str]:
    """Shown whether or not they changed."""
    metrics = {"cpu_s", "gpu_energy_j"} | (set() if pair.energy_follows_cpu else {"energy_j"})
    return metrics if scope == "zone" else metrics | {"wall_s"}


def _telling_keys(rows: Sequence[Row], limit: int) -> set[Key]:
    """Those that changed significantly come first, and then those whose CPU time moved most."""
    changed = {row.key for row in rows if row.is_significant}
    moved = {row.key: abs((row.b or 0) - (row.a or 0)) for row in rows if row.metric == "cpu_s"}
    keys = dict.fromkeys(row.key for row in rows)
    return set(sorted(keys, key=lambda key: (key not in changed, -moved.get(key, 0)))[:limit])


def _scope_lines(pair: Pair, scope: str, rows: Sequence[Row], line_columns: int) -> Iterator[str]:
    limit = _MAX_NAMES.get(scope, _USUAL_MAX_NAMES)
    keys = _telling_keys([row for row in rows if not row.only_in], limit)
    keys |= _telling_keys([row for row in rows if row.only_in], _MAX_ONE_SIDED_NAMES)
    usual = _usual_metrics(pair, scope)
    cells, previous = [[scope.upper(), "", *_HEADINGS]], None
    for row in sorted((row for row in rows if row.key in keys), key=lambda row: bool(row.only_in)):
        is_echo = row.metric == "energy_j" and pair.energy_follows_cpu
        is_usual = row.metric == "cpu_s" if row.only_in else row.metric in usual
        if is_usual or (row.is_significant and not is_echo):
            cells.append(["" if row.key == previous else row.key.name, *_cells(pair, row)])
            previous = row.key
    yield from grid(cells, line_columns)
    if hidden := {row.key for row in rows} - keys:
        changed = len(hidden & {row.key for row in rows if row.is_significant})
        yield (
            f"{len(hidden):,} more {words.plural(scope)}, {changed or 'none'} with a significant "
            "change, are in --json and --html."
        )


def render_table(comparison: Comparison, line_columns: int) -> str:
    pair, lines = comparison.pair, []
    for letter, side in lettered(pair):
        facts = f" ({words.side_words(pair, side)})"
        room = max(MIN_NAME_COLUMNS, line_columns - len(facts) - 3)
        lines.append(f"{letter}: {shorten(side.label, room)}{facts}")
    for scope, rows in words.rows_by_scope(comparison).items():
        if scope == TOTAL.scope:
            lines += grid([["TOTAL", *_HEADINGS], *(_cells(pair, r) for r in rows)], line_columns)
        else:
            lines += _scope_lines(pair, scope, rows, line_columns)
    remarks = [("warning:", text) for text in comparison.warnings]
    remarks += [("note:", text) for text in (*comparison.notes, words.LEGEND)]
    results = [("result:", words.conclusion(comparison))]
    results += [("limit:", text) for text in words.verdict_words(comparison)]
    for block in (remarks, results):
        lines.append("")
        for label, text in block:
            lines += wrapped(label, text, min(line_columns, TEXT_COLUMNS))
    return "\n".join(lines) + "\n"
