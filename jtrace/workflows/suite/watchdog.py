"""Ending a command that takes too long, and all that it started."""

import os
import select
import signal
import threading
import time
from contextlib import suppress

import psutil

from jtrace.kernel.syscalls import checked, libc, pidfd_open, pidfd_send_signal

_PR_SET_CHILD_SUBREAPER = 36
_KEPT_OUTPUT_BYTES = 2000
_KILL_ROUNDS = 100


def adopt_orphans() -> None:
    """So that even a daemon stays among this process's descendants."""
    checked(libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def kill_descendants() -> None:
    for _ in range(_KILL_ROUNDS):
        has_survivors = False
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                has_survivors |= process.status() != psutil.STATUS_ZOMBIE
                process.kill()
        if not has_survivors:
            return
        time.sleep(0.01)


class Watchdog:
    """Also keeps the end of what comes through `output_fd`. A readable `cancel_fd` ends it all."""

    def __init__(self, output_fd: int, cancel_fd: int, timeout_s: float) -> None:
        self._output_fd = output_fd
        self._cancel_fd = cancel_fd
        self._timeout_s = timeout_s
        self._thread: threading.Thread | None = None
        self.output = b""
        self.has_timed_out = False
        self.exited_ns: int | None = None

    def start(self, pid: int) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, args=(pidfd_open(pid),))
            self._thread.daemon = True
            self._thread.start()

    def _read(self) -> bool:
        data = os.read(self._output_fd, 1 << 20)
        self.output = (self.output + data)[-_KEPT_OUTPUT_BYTES:]
        return bool(data)

    def _watch(self, pidfd: int) -> None:
        deadline = time.monotonic() + self._timeout_s
        poller = select.poll()
        for fd in (self._output_fd, self._cancel_fd, pidfd):
            poller.register(fd, select.POLLIN)
        while True:
            ready = dict(poller.poll(max(0, deadline - time.monotonic()) * 1000))
            woke_ns = time.monotonic_ns()
            if self._output_fd in ready and not self._read():
                poller.unregister(self._output_fd)
            if pidfd in ready:
                self.exited_ns = woke_ns
                return
            self.has_timed_out = time.monotonic() >= deadline
            if self.has_timed_out or self._cancel_fd in ready:
                with suppress(ProcessLookupError):
                    pidfd_send_signal(pidfd, signal.SIGKILL)
                return

    def join(self) -> None:
        """After the command's exit."""
        if self._thread:
            self._thread.join()
