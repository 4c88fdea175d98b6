"""What the tracing loop needs from a collector."""

from typing import Protocol

from jtrace.model.focus import Focus
from jtrace.model.window import Window


class Collector(Protocol):
    def fileno(self) -> int:
        """Readable when there is news for `take_news`."""

    def take_news(self) -> bool:
        """Returns whether a phase has begun since the last window."""

    def collect(self, end_ns: int, *, is_last: bool = False) -> Window:
        """Closes a window, and returns all of it but the sensor readings."""

    def set_focus(self, focus: Focus) -> None: ...

    def close(self) -> None: ...
