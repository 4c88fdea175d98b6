"""Recording steps as they come, in a thread, so that a slow disk never delays the trace."""

import threading
import time
import zlib
from collections import deque

from jtrace.errors import JtraceError
from jtrace.kernel.signals import start_without_signals
from jtrace.model.step import Step
from jtrace.model.window import Window
from jtrace.store.destination import FileOwner
from jtrace.store.recording.blocks import BlockWriter
from jtrace.store.recording.file import RecordingFile, WindowRow
from jtrace.store.recording.layout import Ending, Header
from jtrace.store.recording.plain import to_json, to_plain

_MAX_BACKLOG_S = 60
_REST_S = 0.1
# A power cut takes what was written since the last sync. Syncing each window would slow the traced
# program's own writes.
_SYNC_AFTER_S = 30
_LAST_WRITE_WAIT_S = 30


def fact(name: str, record: Header | Ending) -> tuple[str, bytes]:
    return name, zlib.compress(to_json(to_plain(record, with_defaults=True)))


class Recorder:
    """Writes a trace's steps to a recording.

    After a failure it takes no more, and `failure` says why. What was written stays whole.
    """

    def __init__(
        self, path: str, owner: FileOwner | None = None, *, force: bool | None = None
    ) -> None:
        self._file = RecordingFile(path, owner, force=force)
        self.path = path
        self.failure: JtraceError | None = None
        self._waiting: deque[tuple[Window, bool]] = deque()
        self._ending: Ending | None = None
        self._has_news, self._is_closing = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._written_ns = self._added_ns = self._end_ns = 0
        self._sync_at: float | None = None

    def begin(self, header: Header) -> None:
        self._file.write([fact("header", header)], ())
        blocks = BlockWriter(header.setup.counted_events, header)
        self._thread = threading.Thread(
            target=self._run, args=(blocks,), name="jtrace-recorder", daemon=True
        )
        start_without_signals(self._thread)

    def add(self, step: Step) -> None:
        if self.failure:
            return
        # By count as well as by time: after a suspend, one window can be hours long.
        if len(self._waiting) > _MAX_BACKLOG_S and self._backlog_s > _MAX_BACKLOG_S:
            self._fail(self._too_slow())
            return
        self._added_ns += 0 if step.window.warm_up else step.window.duration_ns
        self._waiting.append((step.window, step.ends_interval))
        self._has_news.set()

    @property
    def _backlog_s(self) -> float:
        return (self._added_ns - self._written_ns) / 1e9

    def _too_slow(self) -> JtraceError:
        return JtraceError(f"writing {self.path!r} takes too long", "record to a faster disk")

    def _fail(self, error: JtraceError) -> None:
        cause = f"{error.cause}, so the recording ends after {self._written_ns / 1e9:.1f} s"
        self.failure = self.failure or JtraceError(cause, error.remedy)

    def _write_waiting(self, blocks: BlockWriter) -> None:
        taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
        rows: list[WindowRow] = []
        for window, ends_interval in taken:
            number, block = blocks.count, blocks.block(window, ends_interval=ends_interval)
            rows.append((number, window.start_ns, window.end_ns, window.warm_up, block))
            self._end_ns = window.end_ns
        self._file.write((), rows)
        if rows and self._sync_at is None:
            self._sync_at = time.monotonic() + _SYNC_AFTER_S
        if counted_ns := [window.duration_ns for window, _ in taken if not window.warm_up]:
            self._file.keep()
            self._written_ns += sum(counted_ns)

    def _write_until_closed(self, blocks: BlockWriter) -> None:
        can_restore = True
        while not (self._is_closing.is_set() or self.failure):
            self._has_news.wait(self._sync_at and self._sync_at - time.monotonic())
            self._has_news.clear()
            self._write_waiting(blocks)
            try:
                if can_restore:
                    self._file.restore()
            except JtraceError:  # by the end, its folder may be back, or the disk have room
                can_restore = False
            if self._sync_at and time.monotonic() >= self._sync_at:
                self._sync_at = None
                self._file.sync()
            self._is_closing.wait(_REST_S)

    def _finish(self, blocks: BlockWriter) -> None:
        self._write_waiting(blocks)
        if self._ending and not self.failure:
            ending = self._ending._replace(windows=blocks.count, end_ns=self._end_ns)
            self._file.write([fact("ending", ending)], ())
        try:
            self._file.restore()
        except JtraceError as error:
            cause = f"the recording was deleted while it was written, and jtrace {error.cause}"
            self.failure = self.failure or JtraceError(cause, "record to a place that stays")

    def _run(self, blocks: BlockWriter) -> None:
        try:
            try:
                self._write_until_closed(blocks)
                self._finish(blocks)
            finally:
                self._file.sync()
        except JtraceError as error:
            self._fail(error)
        finally:
            self._waiting.clear()
            self._file.close()

    def close(self, ending: Ending | None = None) -> None:
        """Without an ending, the recording counts as cut short."""
        if self._is_closing.is_set():
            return
        self._ending = ending
        self._is_closing.set()
        self._has_news.set()
        if self._thread is None:
            self._file.close()
            return
        self._thread.join(_LAST_WRITE_WAIT_S)
        if self._thread.is_alive():
            self._fail(self._too_slow())
