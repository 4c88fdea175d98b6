"""A table that sorts, filters and folds. Thousands of rows cost little, as few are drawn."""

from collections.abc import Hashable, Sequence
from textwrap import wrap
from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from jtrace.export.cells import pad, shorten, width
from jtrace.tui import styles
from jtrace.tui.drawing import Line
from jtrace.tui.tables.table import Column, Row, Table, fit, flattened, matching
from jtrace.tui.widgets.drawn import Drawn

_WHEEL_ROWS = 3
_FIRST_CHOICES = ("POWER", "CPU", "NOW", "SELF")


def _cell(text: str, column: Column) -> str:
    if len(text) <= column.width and text.isascii() and text.isprintable():  # as nearly always
        return (text.ljust if column.is_text else text.rjust)(column.width) + " "
    text = shorten(text, column.width, keep_end=text.startswith("/"))
    return pad(text, column.width, left=column.is_text) + " "


class TableView(Drawn, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("less_than_sign,comma", "sort_by_next(-1)"),
        Binding("greater_than_sign,full_stop,f6", "sort_by_next(1)"),
        Binding("I,i", "reverse"),
        Binding("W,w", "sort_by('POWER')"),
        Binding("E,e", "sort_by('ENERGY')"),
        Binding("P,p", "sort_by('CPU')"),
        Binding("M,m", "sort_by('MEMORY', 'PEAK RSS', 'VRAM')"),
        Binding("T", "sort_by('TIME')"),
        Binding("N,n", "sort_by('PID', 'TID')"),
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "move_pages(-1)"),
        Binding("pagedown", "move_pages(1)"),
        Binding("home", "move_pages(-1000000)"),
        Binding("end", "move_pages(1000000)"),
        Binding("enter", "open"),
        Binding("plus,equals_sign", "fold(False)"),
        Binding("minus", "fold(True)"),
        Binding("asterisk", "fold_all"),
    ]

    class Moved(Message):
        """Another row is selected."""

    class Opened(Message):
        def __init__(self, process_id: int) -> None:
            super().__init__()
            self.process_id = process_id

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self.rows: list[Row] = []
        self.filter = ""
        self.selected: int | None = None
        self._table = Table((), ())
        self._stems: Sequence[str] = ()
        self._shown: list[Column] = []
        self._sort_heading: str | None = None
        self._is_descending = True
        self._selected_key: Hashable | None = None
        self._toggled: set[Hashable] = set()
        self._starts_folded = False
        self._top = 0

    def show(self, table: Table) -> None:
        self._table = table
        self._arrange()

    def set_filter(self, wanted: str) -> None:
        self.filter, self._top = wanted, 0
        self._arrange()

    def start_folded(self, is_folded: bool) -> None:
        self._starts_folded = is_folded
        self._toggled.clear()

    def _is_folded(self, key: Hashable) -> bool:
        return (key in self._toggled) != self._starts_folded

    @property
    def _sort_column(self) -> Column:
        columns = {column.heading: column for column in self._table.columns}
        wanted = (self._sort_heading, *_FIRST_CHOICES, self._table.columns[0].heading)
        return next(columns[heading] for heading in wanted if heading in columns)

    def _in_order(self, rows: Sequence[Row]) -> list[Row]:
        return sorted(rows, key=self._sort_key, reverse=self._is_descending)

    def _arrange(self) -> None:
        table, was_in_view = self._table, self._is_in_view(self.selected)
        self.rows, self._stems, self._shown = [], (), []
        if table.columns:
            self._shown = fit(table.columns, self.size.width, self._sort_column.heading)
            self._sorted_by, _, self._sort_key, *_ = self._sort_column
            rows = matching(table.rows, self.filter) if self.filter else table.rows
            if table.is_tree:
                branches = list(flattened(rows, self._in_order, self._is_folded))
                self.rows, self._stems = [r for r, _ in branches], [s for _, s in branches]
            else:
                self.rows = self._in_order(rows)
        key, self.selected = self._selected_key, None
        if key is not None:
            self.selected = next((i for i, row in enumerate(self.rows) if row.key == key), None)
        if was_in_view and self.selected is not None:
            self._select(self.selected)
        else:
            self._show_from(self._top)

    @property
    def _page_rows(self) -> int:
        return max(1, self.size.height - 1)

    def _is_in_view(self, index: int | None) -> bool:
        return index is not None and 0 <= index - self._top < self._page_rows

    def _show_from(self, top: int) -> None:
        self._top = max(0, min(top, len(self.rows) - self._page_rows))
        self.refresh()

    def _select(self, index: int) -> None:
        if self.rows:
            self.selected = max(0, min(index, len(self.rows) - 1))
            earlier_key, self._selected_key = self._selected_key, self.rows[self.selected].key
            if earlier_key != self._selected_key:
                self.post_message(self.Moved())
            lowest_top = self.selected - self._page_rows + 1
            self._show_from(max(lowest_top, min(self._top, self.selected)))

    def unselect(self) -> None:
        self._selected_key = self.selected = None
        self.post_message(self.Moved())
        self._show_from(0)

    def action_move(self, rows: int) -> None:
        self._select((self._top - (rows > 0) if self.selected is None else self.selected) + rows)

    def action_move_pages(self, pages: int) -> None:
        self.action_move(pages * self._page_rows)

    def action_sort_by(self, *headings: str) -> None:
        for column in self._table.columns:
            if column.heading in headings:
                self._sort_heading = column.heading
                self._is_descending = not (column.is_text or column.heading in ("PID", "TID"))
                self._sort_afresh()

    def _sort_afresh(self) -> None:
        self._top, self.selected = 0, None
        self._arrange()

    def action_sort_by_next(self, step: int) -> None:
        """Also through the columns that have no room, each of which then gets some."""
        if headings := [column.heading for column in self._table.columns]:
            index = headings.index(self._sort_column.heading) + step
            self.action_sort_by(headings[index % len(headings)])

    def action_reverse(self) -> None:
        self._is_descending = not self._is_descending
        self._sort_afresh()

    def action_fold(self, is_folded: bool) -> None:
        if self.selected is not None and self._is_folded(key := self._selected_key) != is_folded:
            self._toggled ^= {key}
            self._arrange()

    def action_fold_all(self) -> None:
        self.start_folded(not self._starts_folded)
        self._arrange()

    def action_open(self) -> None:
        if self.selected is None:
            self._select(self._top)
        if self.selected is None:
            return
        row = self.rows[self.selected]
        if row.process_id:
            self.post_message(self.Opened(row.process_id))
        else:
            self.action_fold(not self._is_folded(row.key))

    def on_resize(self) -> None:
        self._arrange()

    def on_mouse_scroll_down(self) -> None:
        self._show_from(self._top + _WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._show_from(self._top - _WHEEL_ROWS)

    def _column_at(self, x: int) -> tuple[Column, int] | None:
        for column in self._shown:
            if x <= column.width:
                return column, x
            x -= column.width + 1
        return None

    def on_click(self, click: events.Click) -> None:
        column, x = self._column_at(click.x) or (None, 0)
        index = self._top + click.y - 1
        if not click.y and column:
            if column.heading == self._sort_column.heading:
                self.action_reverse()
            else:
                self.action_sort_by(column.heading)
        elif click.y and index < len(self.rows):
            was_selected = index == self.selected
            self._select(index)
            if column and column.is_name and self._stems and x < width(self._stems[index]):
                self.action_fold(not self._is_folded(self._selected_key))
            elif was_selected:
                self.action_open()

    def _heading(self, column: Column) -> Segment:
        if column.heading != self._sorted_by:
            return Segment(
                _cell(column.heading, column),
                styles.HEADING if self.has_focus else styles.DIM + styles.HEADING,
            )
        heading = column.heading + ("▼" if self._is_descending else "▲")
        return Segment(
            _cell(heading, column), styles.SORTED_HEADING if self.has_focus else styles.HEADING
        )

    def _row(self, index: int, columns: int) -> Line:
        row, stem = self.rows[index], self._stems[index] if self._stems else ""
        cells = [_cell(stem * c.is_name + c.text(row), c) for c in self._shown]
        if index == self.selected and self.has_focus:
            return [Segment("".join(cells).ljust(columns), styles.SELECTED)]
        if row.is_gone:
            return [Segment("".join(cells), styles.GONE)]
        for place, column in enumerate(self._shown):
            if column.heading == "PHASE" and cells[place].strip():
                before, after = "".join(cells[:place]), "".join(cells[place + 1 :])
                phase = Segment(cells[place], styles.of_phase(column.text(row)))
                return [Segment(before, styles.PLAIN), phase, Segment(after, styles.PLAIN)]
        return [Segment("".join(cells), styles.PLAIN)]

    def _remark(self, y: int, columns: int) -> Line:
        words = "Nothing matches the filter." if self._table.rows else self._table.if_empty
        lines = wrap(words, max(10, columns - 2))
        return [Segment(f" {lines[y]}", styles.DIM)] if y < len(lines) else []

    def line(self, y: int, columns: int) -> Line:
        if not y:
            return list(map(self._heading, self._shown))
        if not self.rows:
            return self._remark(y - 1, columns)
        index = self._top + y - 1
        return self._row(index, columns) if index < len(self.rows) else []
