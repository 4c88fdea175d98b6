"""Following a command's output when it is a file, as `tail -f` does.

The command keeps the file itself, so it can seek in it, and learns of a full disk.
"""

import fcntl
import os
import select
from contextlib import suppress

from jtrace.kernel.syscalls import checked, libc
from jtrace.target.token_reporter import TokenReporter

_STDOUT = 1
_STDOUT_PATH = b"/proc/self/fd/1"
_IN_MODIFY = 2
_READ_BYTES = 1 << 16
# copy_file_range and sendfile move the offset only after their event.
_SECOND_LOOK_MS = 2


class FileTap:
    """The offset of standard output, which this process shares, shows how far the command is."""

    stdout = None
    shares_stderr = False

    def __init__(self) -> None:
        self._reader = os.open(_STDOUT_PATH, os.O_RDONLY | os.O_NONBLOCK)
        self._events = checked(libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK))
        checked(libc.inotify_add_watch(self._events, _STDOUT_PATH, _IN_MODIFY))
        self._appends = bool(fcntl.fcntl(_STDOUT, fcntl.F_GETFL) & os.O_APPEND)
        self._offset = os.lseek(_STDOUT, 0, os.SEEK_CUR)
        self._size = os.fstat(_STDOUT).st_size
        self._scanned = self._size if self._appends else self._offset
        self.fds = (self._reader, self._events)

    def follow(self, reporter: TokenReporter) -> None:
        poller = select.poll()
        for fd in (self._events, reporter.fileno()):
            poller.register(fd, select.POLLIN)
        ready: dict[int, int] = {}
        while reporter.fileno() not in ready:
            ready = dict(poller.poll(_SECOND_LOOK_MS if ready else None))
            with suppress(BlockingIOError):
                os.read(self._events, _READ_BYTES)
            self._scan_new(reporter)
            reporter.rest_if_streaming()

    def _scan_new(self, reporter: TokenReporter) -> None:
        # The size comes first, as lseek waits for a write that is under way.
        earlier_size, self._size = self._size, os.fstat(_STDOUT).st_size
        earlier_offset, self._offset = self._offset, os.lseek(_STDOUT, 0, os.SEEK_CUR)
        end = self._offset
        if self._size < self._scanned and (self._appends or self._offset < self._scanned):
            self._scanned = 0  # it was emptied, as logrotate does
        elif self._offset == earlier_offset and self._size > earlier_size:
            if self._appends:
                # Another program shares the log, or the command has opened /dev/stdout.
                added = min(self._size - earlier_size, _READ_BYTES)
                reporter.pass_over(os.pread(self._reader, added, earlier_size))
                self._scanned = self._size
            else:
                end = self._size  # the command has opened /dev/stdout
        while self._scanned < end:
            try:
                start = os.lseek(self._reader, self._scanned, os.SEEK_DATA)  # past a hole
            except OSError:  # no data follows
                return
            if not (data := os.pread(self._reader, max(0, min(_READ_BYTES, end - start)), start)):
                return
            self._scanned = start + len(data)
            reporter.scan(data)
