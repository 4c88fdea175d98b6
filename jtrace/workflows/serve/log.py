"""The log of `serve`. It never holds up the trace, and it stays short however long that runs."""

import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress

from jtrace.kernel.outlets import Outlet
from jtrace.model.text import printable

MAX_BURST = 100
_LINE_GAP_S = 60
_MAX_CHARACTERS = 400
_REMEMBERED_NOTES = 1000


class Log:
    """Lines on a stream, from any thread: up to MAX_BURST at once, and then one a minute."""

    def __init__(self, fd: int) -> None:
        self._outlet = Outlet(fd)
        self._lock = threading.Lock()
        self._allowance, self._counted_s = float(MAX_BURST), time.monotonic()
        self._left_out = 0
        self._notes: dict[str, None] = {}
        self._is_closed = False

    def _send(self, text: str = "") -> None:
        if not self._is_closed:
            with suppress(OSError):  # a reader that has gone is no reason to fail
                self._outlet.send(text.encode(errors="backslashreplace"))

    def tell(self, text: str) -> bool:
        """Returns whether the line was allowed."""
        with self._lock:
            earlier_s, self._counted_s = self._counted_s, time.monotonic()
            if not self._outlet.is_behind:  # so that a stalled stream's backlog is bounded
                earned = (self._counted_s - earlier_s) / _LINE_GAP_S
                self._allowance = min(MAX_BURST, self._allowance + earned)
            if self._allowance < 1:
                self._left_out += 1
                return False
            gap = f"jtrace: lines left out here: {self._left_out:,}\n" if self._left_out else ""
            self._allowance, self._left_out = self._allowance - 1, 0
            self._send(f"{gap}jtrace: {printable(text[:_MAX_CHARACTERS])}\n")
            return True

    def note(self, notes: Iterable[str]) -> None:
        """Tells those that are new. Call it often: it also sends what a stalled stream left."""
        with self._lock:
            self._send()
        for note in (note[:_MAX_CHARACTERS] for note in notes):
            if note not in self._notes and self.tell(note):
                self._notes[note] = None
            if len(self._notes) > _REMEMBERED_NOTES:
                del self._notes[next(iter(self._notes))]

    def close(self) -> None:
        with self._lock, closing(self._outlet):
            self._send()
            self._is_closed = True
