"""Passing requests from a view to a feed's thread, and snapshots back."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator

from jtrace.model.watch.feed import Snapshot


class Requests:
    """Readable while some wait."""

    def __init__(self) -> None:
        self._waiting: deque[Callable[[], None]] = deque()
        # A request to stop may be served, and the file closed, while its sender still writes.
        self._closing = threading.Lock()
        self._file = open(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "rb", buffering=0)  # noqa: SIM115

    def fileno(self) -> int:
        return self._file.fileno()

    def send(self, request: Callable[[], None]) -> None:
        self._waiting.append(request)
        with self._closing:
            if not self._file.closed:
                os.eventfd_write(self.fileno(), 1)

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def serve(self) -> None:
        self._file.read(8)
        while self._waiting:
            self._waiting.popleft()()

    def close(self) -> None:
        with self._closing:
            self._file.close()


class LatestSnapshot:
    """A view that falls behind skips to the newest."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._snapshot: Snapshot | None = None
        self.has_ended = False

    def put(self, snapshot: Snapshot) -> None:
        with self._changed:
            self._snapshot = snapshot
            self._changed.notify()

    def end(self) -> None:
        with self._changed:
            self.has_ended = True
            self._changed.notify()

    def __iter__(self) -> Iterator[Snapshot]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._snapshot or self.has_ended)
                snapshot, self._snapshot = self._snapshot, None
            if snapshot is None or self.has_ended:
                return
            yield snapshot
