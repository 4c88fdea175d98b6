"""The base of every screen."""

from typing import TypeVar

from textual import events
from textual.message import Message
from textual.screen import Screen

_Result = TypeVar("_Result")


class SizedScreen(Screen[_Result]):
    """A screen that takes no size but the terminal's present one.

    Textual's screens tell themselves of each new size. With two different sizes in their queue,
    they switch between them without end, and then heed neither keys nor signals.
    """

    def check_message_enabled(self, message: Message) -> bool:
        if isinstance(message, events.Resize) and message.size != self.app.size:
            return False
        return super().check_message_enabled(message)
