"""Keeping a command off the terminal while a view has it, and showing its output afterwards."""

import fcntl
import os
import tempfile
import threading
from contextlib import AbstractContextManager, suppress

from jtrace.kernel.outlets import write_all
from jtrace.workflows.streams import redirected

_CHUNK_BYTES = 1 << 16
_FOLLOW_GAP_S = 0.05


class Spool:
    """A file rather than a pipe: the command never waits for it, even if jtrace is killed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_APPEND)
        self._shown_bytes = 0

    def in_place_of_terminal(self) -> AbstractContextManager[None]:
        """Streams that lead elsewhere stay as they are."""
        own_fd = self._file.fileno()
        return redirected({fd: own_fd if fd else None for fd in (0, 1, 2) if os.isatty(fd)})

    def show_new(self) -> None:
        with suppress(OSError):
            while chunk := os.pread(self._file.fileno(), _CHUNK_BYTES, self._shown_bytes):
                self._shown_bytes += len(chunk)
                write_all(2, chunk)

    def show_until_end_of(self, thread: threading.Thread) -> None:
        self.show_new()
        if thread.is_alive():
            with suppress(OSError):
                write_all(
                    2, b"jtrace: the command goes on, and so does the trace; Ctrl-C stops it\n"
                )
        while thread.is_alive():
            thread.join(_FOLLOW_GAP_S)
            self.show_new()

    def close(self) -> None:
        self._file.close()
