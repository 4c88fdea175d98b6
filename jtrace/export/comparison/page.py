"""A comparison as one HTML file that needs no network."""

from collections.abc import Callable, Iterable, Iterator

from jtrace.export import sheets
from jtrace.export.cells import shorten
from jtrace.export.comparison import flame, words
from jtrace.export.html_report import render_page
from jtrace.export.metric_text import metric_label
from jtrace.export.page.markup import Markup, Section, tag
from jtrace.export.page.tables import sheet_section
from jtrace.export.sheets import Cell, Sheet
from jtrace.model.compare.cautions import lettered
from jtrace.model.compare.comparison import Comparison
from jtrace.model.compare.rows import Pair, Row
from jtrace.model.compare.samples import TOTAL
from jtrace.model.text import printable

_HEADLINE_METRICS = ("energy_j", "gpu_energy_j", "cpu_s", "wall_s", "peak_rss_bytes")
_TITLE_COLUMNS = 32
_HEADINGS = ("Metric", "A", "B", "Change", "95% interval", "Verdict")


def _figure(pair: Pair, row: Row) -> Markup:
    a, b, change, _ = words.figure_texts(pair, row)
    label = metric_label(row.metric)
    verdict = {True: "significant", False: "not significant", None: "not tested"}
    return tag(
        "div",
        tag("dt", label[0].upper() + label[1:]),
        tag("dd", change),
        tag("dd", f"{a} to {b}", class_="detail"),
        tag("dd", verdict[row.is_significant], class_="detail"),
    )


def _summary(comparison: Comparison) -> Iterator[Section]:
    totals = {row.metric: row for row in comparison.rows if row.key == TOTAL and (row.a or row.b)}
    figures = (_figure(comparison.pair, totals[m]) for m in _HEADLINE_METRICS if m in totals)
    verdicts = (tag("p", text, class_="legend") for text in words.verdict_words(comparison))
    body = [
        tag("dl", *figures, class_="figures"),
        tag("div", tag("h3", words.conclusion(comparison)), *verdicts, class_="card"),
        *(tag("p", warning, class_="warning") for warning in comparison.warnings),
    ]
    yield Section("summary", "Summary", body, ["overview.css"])


def _cells(pair: Pair, row: Row) -> list[Cell]:
    values = row.a, row.b, row.ratio, row.ratio_interval and row.ratio_interval[0]
    names = [printable(row.key.name)] * (row.key != TOTAL) + [metric_label(row.metric)]
    return [
        *(Cell(name, name) for name in names),
        *map(Cell, words.figure_texts(pair, row), values),
        Cell(words.direction(row), words.direction(row) or None),
    ]


def _tables(comparison: Comparison) -> Iterator[Section]:
    for scope, rows in words.rows_by_scope(comparison).items():
        is_total = scope == TOTAL.scope
        name = scope if is_total else words.plural(scope)
        if not is_total:
            rows = [row for row in rows if not words.is_echo(comparison.pair, row)]
            rows.sort(key=lambda row: not row.is_significant)
        sheet = Sheet(
            name.capitalize(),
            [Cell(heading) for heading in (*[scope.capitalize()] * (not is_total), *_HEADINGS)],
            [sheets.Row(_cells(comparison.pair, row)) for row in rows],
            legends=[words.LEGEND] * is_total,
        )
        yield sheet_section(name, sheet, has_bars=False)


def _notes(comparison: Comparison) -> Iterator[Section]:
    if items := [tag("li", note) for note in comparison.notes]:
        yield Section("notes", "Notes", [tag("ul", *items, class_="card notes")])


_SECTIONS: tuple[Callable[[Comparison], Iterable[Section]], ...] = (
    _summary,
    flame.sections,
    _tables,
    _notes,
)


def render_html(comparison: Comparison) -> str:
    pair = comparison.pair
    subject = " against ".join(shorten(side.label, _TITLE_COLUMNS) for side in (pair.b, pair.a))
    sides = [
        tag("p", f"{letter}: ", tag("bdi", side.label), f" ({words.side_words(pair, side)})")
        for letter, side in lettered(pair)
    ]
    sections = [section for make in _SECTIONS for section in make(comparison)]
    return render_page("jtrace comparison", subject, sides, sections)
