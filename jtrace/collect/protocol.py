"""What the tracing loop needs from a collector."""

from typing import Protocol

from jtrace.model.focus import Focus
from jtrace.model.settings import Settings, Setup
from jtrace.model.window import Window


class Collector(Protocol):
    def describe(self, setup: Setup, settings: Settings) -> Setup:
        """Adds what it counts, and what it cannot."""

    def fileno(self) -> int:
        """Readable when there is news for `take_news`."""

    def take_news(self) -> bool:
        """Returns whether a phase has begun since the last window."""

    def collect(self, end_ns: int, *, is_last: bool = False) -> Window:
        """Closes a window then, or as soon after as it can. Returns all but the sensor readings."""

    def complete(self, window: Window, next_end_ns: int, *, ends_interval: bool) -> Window:
        """Adds what is gathered off the loop, and may wait for it: stacks and network bytes."""

    def set_focus(self, focus: Focus) -> None: ...

    def close(self) -> None: ...
