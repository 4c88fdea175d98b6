"""A line for typing, in the place of the keys."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import ModalScreen
from textual.widgets import Input, Label

from jtrace.tui.widgets.sized_screen import SizedScreen

_MAX_CHARACTERS = 1000


class Prompt(SizedScreen[str | None], ModalScreen[str | None]):
    """A question and its answer, which is None if it is left with Escape."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "leave"),
        Binding("enter", "submit", priority=True),
    ]

    def __init__(
        self, label: str, value: str, on_change: Callable[[str], None] | None = None
    ) -> None:
        super().__init__()
        self._label = label
        self._on_change = on_change
        self._input = Input(value, max_length=_MAX_CHARACTERS, compact=True, select_on_focus=False)
        self._input.cursor_blink = False

    def compose(self) -> ComposeResult:
        yield Horizontal(Label(f"{self._label} ", markup=False), self._input)

    def focus_input(self) -> None:
        """Makes it ready for keys, with the text that it began with selected."""
        self.set_focus(self._input)
        self._input.select_all()

    def insert(self, text: str) -> None:
        self._input.replace(text, *self._input.selection)

    def on_input_changed(self, change: Input.Changed) -> None:
        if self._on_change and self.is_active:
            self._on_change(change.value)

    def action_submit(self) -> None:
        self.dismiss(self._input.value)

    def action_leave(self) -> None:
        self.dismiss(None)
