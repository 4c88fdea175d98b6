"""Writing to a terminal or a pipe that may stall, as after Ctrl-S or behind a dead connection.

While it traces, jtrace blocks signals and reads them between windows. A plain write to a stalled
stream would therefore hold up the trace, and outlast SIGTERM.
"""

import errno
import os
import select
import signal
import stat
from contextlib import closing, suppress

# After SIGTERM, a stream that takes nothing for this long is given up.
_PATIENCE_MS = 1000

_was_terminated = False


def note_termination() -> None:
    """Records that SIGTERM has come. Whoever takes that signal calls this."""
    global _was_terminated
    _was_terminated = True


def _open_without_blocking(fd: int) -> int:
    """A terminal is opened anew, as O_NONBLOCK on the inherited file would reach the shell too."""
    if os.isatty(fd):
        with suppress(OSError):  # after `su` it is another user's, or no descriptor is left
            flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
            return os.open(f"/proc/self/fd/{fd}", flags)
    return fd


class Outlet:
    """A stream, and the bytes that it has not taken yet."""

    def __init__(self, fd: int) -> None:
        self._fd = _open_without_blocking(fd)
        self._owns_fd = self._fd != fd
        self._is_terminal = os.isatty(fd)
        self._unsent = bytearray()
        self._room = select.poll()
        self._room.register(self._fd, select.POLLOUT)

    def fileno(self) -> int:
        return self._fd

    @property
    def is_behind(self) -> bool:
        return bool(self._unsent)

    def send(self, data: bytes = b"") -> None:
        """Writes as much as the stream takes at once, and keeps the rest for the next call."""
        self._unsent += data
        try:
            while self._unsent and self._room.poll(0):
                # A pipe that has any room takes this much without blocking.
                del self._unsent[: os.write(self._fd, self._unsent[: select.PIPE_BUF])]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()
            raise

    def drain(self) -> None:
        """Waits until all is written. Raises BrokenPipeError if the stream stalls past SIGTERM."""
        while self._unsent:
            if self._room.poll(_PATIENCE_MS):
                self.send()
            # SIGTERM is the usual way to ask for the report. So a pipe's slow reader still gets
            # that, unless a further SIGTERM comes while it is awaited.
            elif signal.SIGTERM in signal.sigpending() or (_was_terminated and self._is_terminal):
                self._unsent.clear()
                raise BrokenPipeError(errno.EPIPE, "its reader has stalled")

    def close(self) -> None:
        if self._owns_fd:
            os.close(self._fd)


def write_all(fd: int, data: bytes) -> None:
    """Writes to any kind of file. It waits for a stalled stream as `Outlet.drain` does."""
    if stat.S_ISREG(os.fstat(fd).st_mode):
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[os.write(fd, unwritten) :]
        return
    with closing(Outlet(fd)) as outlet:
        outlet.send(data)
        outlet.drain()
