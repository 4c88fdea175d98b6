"""A few lines of styled text, parts of which can be clicked."""

from collections.abc import Callable, Sequence

from rich.style import Style
from textual import events

from jtrace.tui import styles
from jtrace.tui.drawing import Line, length, text
from jtrace.tui.widgets.drawn import Drawn

Click = Callable[[float], object]
"""Is told how far along its part the click was, from 0 to 1."""


class Buttons:
    """A line that is built from left to right."""

    def __init__(self) -> None:
        self.line: Line = []
        self.columns = 0
        self.clicks: list[tuple[range, Click]] = []

    def add(self, parts: Line, on_click: Click | None = None) -> None:
        start = self.columns
        self.line += parts
        self.columns += length(parts)
        if on_click:
            self.clicks.append((range(start, self.columns), on_click))

    def add_text(
        self, words: str, style: Style = styles.PLAIN, on_click: Click | None = None
    ) -> None:
        self.add([text(words, style)], on_click)


class Lines(Drawn):
    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self._lines: Sequence[Line] = ()
        self._clicks: Sequence[tuple[range, Click]] = ()

    def show(self, lines: Sequence[Line]) -> None:
        if len(lines) != len(self._lines):
            self.styles.height = len(lines)
        if lines != self._lines:
            self._lines = lines
            self.refresh()

    def show_buttons(self, buttons: Buttons) -> None:
        self._clicks = buttons.clicks
        self.show([buttons.line])

    def on_click(self, click: events.Click) -> None:
        for columns, act in self._clicks:
            if click.x in columns:
                act((click.x - columns.start) / max(1, len(columns) - 1))

    def line(self, y: int, columns: int) -> Line:
        return self._lines[y] if y < len(self._lines) else []
