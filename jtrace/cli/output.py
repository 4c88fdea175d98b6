"""Where reports go."""

import errno
import fcntl
import os
import re
import stat
import sys
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, TextIO

from jtrace.errors import JtraceError
from jtrace.kernel.outlets import write_all
from jtrace.store.destination import Destination, acting_as, write_failure
from jtrace.target.user import User

if TYPE_CHECKING:
    from jtrace.model.report import Report

CLEAR_LINE = "\r\x1b[K"
_COLUMNS_WITHOUT_TERMINAL = 120
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OWN_DESCRIPTORS = {"-": 1, "/dev/stdout": 1, "/dev/stderr": 2}

_failures_to_print: list[OSError] = []


def fill_closed_streams() -> None:
    """Else the next file would take a closed one's number, and get its text.

    Each still fails when it is used, and a command still finds it closed.
    """
    with suppress(OSError):
        while (fd := os.open(os.devnull, os.O_PATH)) <= 2:
            pass
        os.close(fd)


def terminal_columns(stream: TextIO, otherwise: int = _COLUMNS_WITHOUT_TERMINAL) -> int:
    try:
        return os.get_terminal_size(stream.fileno()).columns or otherwise
    except (OSError, AttributeError):
        return otherwise


def say(text: str, stream: TextIO | None = None) -> None:
    """To standard error unless told otherwise. A reader that has gone away is no reason to fail."""
    stream = stream or sys.stderr
    try:
        write_all(stream.fileno(), text.encode(stream.encoding, "backslashreplace"))
    except (OSError, AttributeError) as error:
        if stream is sys.stdout and isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            _failures_to_print.append(error)


def check_printed() -> None:
    """At the end, so that a table that was lost costs no other output."""
    if _failures_to_print:
        why = _failures_to_print.pop().strerror
        _failures_to_print.clear()
        raise JtraceError(f"cannot write the output ({why})", "send it to a file that has room")


def _own_descriptor(path: str, user: User | None) -> int | None:
    """The number of the inherited stream that the path names, directly or by any link."""
    if number := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", path):
        return int(number[1])
    if path in _OWN_DESCRIPTORS:
        return _OWN_DESCRIPTORS[path]
    for fd in (1, 2):
        with suppress(OSError), acting_as(user):
            status = os.stat(path)
            if os.path.samestat(status, os.fstat(fd)) and not stat.S_ISCHR(status.st_mode):
                return fd
    return None


class OutputFile:
    """A file, a FIFO, a device or one of jtrace's own streams, which takes whole documents.

    It is made before the trace, to refuse a bad path early. The first write replaces a file, and
    later ones add to it. A write that fails leaves the file as it was.
    """

    def __init__(self, path: str, user: User | None) -> None:
        self._path = path
        self._user = user
        self._fd: int | None = None
        self._file: Destination | None = None
        own_fd = _own_descriptor(path, user)
        self.is_stdout = own_fd == 1
        try:
            if own_fd is None:
                self._open()
            elif os.get_inheritable(own_fd) and fcntl.fcntl(own_fd, fcntl.F_GETFL) & os.O_ACCMODE:
                self._fd = os.dup(own_fd)
            else:
                raise OSError(errno.EBADF, "it is not open for writing")
        except OSError as error:
            raise write_failure(path, error, user) from error

    def _open(self) -> None:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(closing(Destination(self._path, self._user)))
            with file.access():
                if os.path.exists(self._path) and not os.path.isfile(self._path):
                    self._fd = os.open(self._path, os.O_WRONLY | os.O_NOCTTY)
                    return
            file.check()
            self._file = file
            cleanup.pop_all()

    def _add_to_file(self, fd: int, data: bytes) -> None:
        whole_bytes = os.lseek(fd, 0, os.SEEK_END)
        try:
            write_all(fd, data)
        except OSError:
            os.ftruncate(fd, whole_bytes)
            raise

    def write(self, text: str | bytes) -> None:
        data = text if isinstance(text, bytes) else text.encode()
        try:
            if self._fd is None:
                assert self._file
                self._fd = self._file.replace(lambda file: file.write(data))
            elif self._file:
                self._add_to_file(self._fd, data)
            else:
                write_all(self._fd, data)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise write_failure(self._path, error, self._user) from error

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self._fd is not None:
            os.close(self._fd)


class ReportOutput:
    """A table on a stream, and JSON if it was asked for."""

    def __init__(self, json_path: str | None, user: User | None, table_stream: TextIO) -> None:
        self._json = None if json_path is None else OutputFile(json_path, user)
        self._table_stream = sys.stderr if self._json and self._json.is_stdout else table_stream

    def deliver(self, report: "Report", subject: str) -> None:
        from jtrace.export.table import render_table

        # The table comes first, so that the figures are not lost with a disk that is full.
        say(render_table(report, subject, terminal_columns(self._table_stream)), self._table_stream)
        if self._json:
            from jtrace.export.json_report import render_json

            self._json.write(render_json(report))

    def close(self) -> None:
        if self._json:
            self._json.close()
