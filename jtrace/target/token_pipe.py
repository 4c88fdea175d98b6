"""Following a command's output by passing it on, when it is a stream that cannot be read twice."""

import fcntl
import os
import select
from collections.abc import Callable
from contextlib import suppress

from jtrace.target.token_reporter import TokenReporter

_STDOUT, _STDERR = 1, 2
_READ_BYTES = 1 << 16
_MAX_LAST_READS = 64
_ROOMY_PIPE_BYTES = 1 << 20
_F_SETPIPE_SZ = 1031


def is_stdout(fd: int) -> bool:
    """Whether this descriptor is open, and leads where standard output does."""
    try:
        return os.path.sameopenfile(fd, _STDOUT)
    except OSError:
        return False


class PipeTap:
    """The command writes to a pipe, and this copies that to jtrace's standard output."""

    def __init__(self, ends: tuple[int, int] | None = None) -> None:
        self._source, self.stdout = ends or os.pipe()
        self.fds: tuple[int, ...] = (self._source,)
        self.shares_stderr = is_stdout(_STDERR)  # so that their lines stay in order
        self._handlers: dict[int, Callable[[], None]] = {}

    def follow(self, reporter: TokenReporter) -> None:
        """Goes on for as long as a descendant of the command may write."""
        os.set_blocking(self._source, False)
        poller = select.poll()
        for fd in (self._source, tracer_fd := reporter.fileno(), *self._handlers):
            poller.register(fd, select.POLLIN)
        poller.register(_STDOUT, 0)  # an error still shows, once its reader is gone
        with suppress(EOFError, OSError):
            while _STDOUT not in (ready := dict(poller.poll())):
                for fd in ready.keys() & self._handlers.keys():
                    self._handlers[fd]()
                self._copy(reporter)
                if tracer_fd in ready:
                    poller.unregister(tracer_fd)
                    for _ in range(_MAX_LAST_READS):
                        if not self._copy(reporter):
                            break
                    self._command_ended()
                    reporter.sign_off()
        os.close(self._source)  # the command's next write fails, as it would have

    def _command_ended(self) -> None:
        pass

    def _copy(self, reporter: TokenReporter) -> int:
        """Returns the number of bytes that were waiting."""
        try:
            data = os.read(self._source, _READ_BYTES)
        except BlockingIOError:
            return 0
        if not data:
            raise EOFError
        reporter.scan(data)
        self._write(data)
        return len(data)

    def _write(self, data: bytes) -> None:
        unwritten = memoryview(data)
        while unwritten:
            try:
                unwritten = unwritten[os.write(_STDOUT, unwritten) :]
            except BlockingIOError:
                select.select([], [_STDOUT], [])


class NullTap(PipeTap):
    """A pipe in place of /dev/null. Nobody waits for its data, so it is read in large pieces."""

    def __init__(self) -> None:
        super().__init__()
        self.shares_stderr = False
        with suppress(OSError):  # over this user's limit
            fcntl.fcntl(self._source, _F_SETPIPE_SZ, _ROOMY_PIPE_BYTES)

    def _copy(self, reporter: TokenReporter) -> int:
        if (size := super()._copy(reporter)) < _READ_BYTES:
            reporter.rest_if_streaming()
        return size
