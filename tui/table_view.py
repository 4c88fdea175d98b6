"""A sortable table that draws only the rows in view, so that thousands cost little."""

from collections.abc import Hashable
from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.strip import Strip
from textual.widget import Widget

from jtrace.export.cells import pad, shorten
from jtrace.tui.rows import Column, Row, Table

_WHEEL_ROWS = 3


def _fit(columns: list[Column], width: int, keep: str) -> list[Column]:
    """Drops the columns that matter least until the rest fit, and gives text what is left over."""
    shown = list(columns)
    while (spare := width - sum(column.width + 1 for column in shown)) < 0:
        optional = [column for column in shown if column.rank and column.heading != keep]
        if not optional:
            return shown
        shown.remove(max(reversed(optional), key=lambda column: column.rank))
    last_text = max(index for index, column in enumerate(shown) if column.is_text)
    shown[last_text] = shown[last_text]._replace(width=shown[last_text].width + spare)
    return shown


class TableView(Widget, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"heading", "sorted-heading", "selected", "exited"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("less_than_sign,comma", "sort_by_next(-1)", "Sort left", key_display="<"),
        Binding("greater_than_sign,full_stop,f6", "sort_by_next(1)", "Sort right", key_display=">"),
        Binding("I,i", "reverse", "Reverse"),
        Binding("E,e", "sort_by('ENERGY')", "Energy"),
        Binding("P,p", "sort_by('CPU')", "CPU"),
        Binding("M,m", "sort_by('PEAK RSS')", "Memory"),
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move_pages(-1)", show=False),
        Binding("pagedown", "move_pages(1)", show=False),
        Binding("home", "move_pages(-1000000)", show=False),
        Binding("end", "move_pages(1000000)", show=False),
    ]

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self.rows: list[Row] = []
        self.sort_heading = "CPU"
        self._is_descending = True
        self._columns: list[Column] = []
        self._shown: list[Column] = []
        self._selected_key: Hashable | None = None
        self._selected: int | None = None
        self._top = 0

    def show(self, table: Table) -> None:
        self._columns, self.rows = table
        self._sort_and_fit()

    def _sort_and_fit(self) -> None:
        if not self._columns:
            return
        self._shown = _fit(self._columns, self.size.width, self.sort_heading)
        column = next(column for column in self._columns if column.heading == self.sort_heading)
        self.rows.sort(key=column.value, reverse=self._is_descending)
        positions = (index for index, row in enumerate(self.rows) if row.key == self._selected_key)
        self._selected = next(positions, None)
        self._show_from(self._top)

    @property
    def _page_rows(self) -> int:
        return max(1, self.size.height - 1)

    def _show_from(self, top: int) -> None:
        self._top = max(0, min(top, len(self.rows) - self._page_rows))
        self.refresh()

    def _select(self, index: int) -> None:
        if self.rows:
            self._selected = max(0, min(index, len(self.rows) - 1))
            self._selected_key = self.rows[self._selected].key
            lowest_top = self._selected - self._page_rows + 1
            self._show_from(max(lowest_top, min(self._top, self._selected)))

    def action_move(self, rows: int) -> None:
        self._select((self._top - (rows > 0) if self._selected is None else self._selected) + rows)

    def action_move_pages(self, pages: int) -> None:
        self.action_move(pages * self._page_rows)

    def action_sort_by(self, heading: str) -> None:
        for column in self._columns:
            if column.heading == heading:
                self.sort_heading, self._is_descending, self._top = heading, not column.is_text, 0
                self._sort_and_fit()

    def action_sort_by_next(self, step: int) -> None:
        if headings := [column.heading for column in self._shown]:
            self.action_sort_by(
                headings[(headings.index(self.sort_heading) + step) % len(headings)]
            )

    def action_reverse(self) -> None:
        self._is_descending = not self._is_descending
        self._sort_and_fit()

    def on_resize(self) -> None:
        self._sort_and_fit()

    def on_mouse_scroll_down(self) -> None:
        self._show_from(self._top + _WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._show_from(self._top - _WHEEL_ROWS)

    def on_click(self, click: events.Click) -> None:
        if click.y:
            self._select(self._top + click.y - 1)
            return
        right_edge = 0
        for column in self._shown:
            right_edge += column.width + 1
            if click.x < right_edge:
                if column.heading == self.sort_heading:
                    self.action_reverse()
                else:
                    self.action_sort_by(column.heading)
                return

    def _cell(self, text: str, column: Column) -> str:
        text = shorten(text, column.width, keep_end=text.startswith("/"))
        return pad(text, column.width, left=column.is_text) + " "

    def _heading(self, column: Column) -> Segment:
        if column.heading != self.sort_heading:
            return Segment(
                self._cell(column.heading, column), self.get_component_rich_style("heading")
            )
        text = self._cell(column.heading + ("▼" if self._is_descending else "▲"), column)
        return Segment(text, self.get_component_rich_style("sorted-heading"))

    def render_line(self, y: int) -> Strip:
        index, style = self._top + y - 1, self.rich_style
        segments = []
        if not y:
            segments = [self._heading(column) for column in self._shown]
        elif index < len(self.rows):
            row = self.rows[index]
            if index == self._selected or row.exited:
                style = self.get_component_rich_style(
                    "selected" if index == self._selected else "exited"
                )
            segments = [Segment("".join(self._cell(c.text(row), c) for c in self._shown), style)]
        return Strip(segments).adjust_cell_length(self.size.width, style)
