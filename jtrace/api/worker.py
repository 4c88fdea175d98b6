"""The client's handle on a tracer that runs in a process of its own.

There, the tracer takes neither the measured program's GIL nor its signals, and its CPU time is
not counted as the program's.
"""

import os
import select
import signal
import socket
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress

from jtrace.api.messages import (
    ActivityJob,
    CommandJob,
    Failed,
    Job,
    SessionJob,
    framed,
    take_message,
)
from jtrace.api.worker_process import ChildProcess, DetachedProcess, WorkerProcess
from jtrace.errors import JtraceError
from jtrace.kernel.syscalls import pidfd_open

# A healthy worker answers within a second.
PATIENCE_S = 60.0

_CHUNK_BYTES = 65_536
# Another thread may take the bytes that this one waits for.
_LOOK_AGAIN_MS = 250
_EXIT_WAIT_S = 5.0

_closed_by_fork: weakref.WeakSet[socket.socket | WorkerProcess] = weakref.WeakSet()


def _close_in_child() -> None:
    for each in list(_closed_by_fork):
        each.close()


os.register_at_fork(after_in_child=_close_in_child)


def _start(job: Job, their_end: socket.socket) -> WorkerProcess:
    own_pidfd = pidfd_open(os.getpid())
    try:
        fds = [their_end.fileno(), own_pidfd]
        if isinstance(job, SessionJob | ActivityJob):
            return DetachedProcess(fds)
        return ChildProcess(fds, shares_terminal=isinstance(job, CommandJob))
    finally:
        os.close(own_pidfd)


class Worker:
    """The client's end of one job. `poll` and `wait` may be called from any thread.

    No exit handler ends it, since the program's own handlers may still want its results. It sees
    for itself when the program is gone.
    """

    def __init__(self, job: Job) -> None:
        self._is_open = False
        self._owner_pid = os.getpid()
        self._received = bytearray()
        self._lock = threading.RLock()
        try:
            with ExitStack() as cleanup:
                self._socket, their_end = socket.socketpair()
                _closed_by_fork.add(cleanup.enter_context(self._socket))
                with their_end:
                    self._process = _start(job, their_end)
                cleanup.pop_all()
        except OSError as error:
            raise JtraceError(
                f"the tracer's process could not be started ({error})",
                "check the limits on processes and open files",
            ) from error
        _closed_by_fork.add(self._process)
        self._is_open = True
        self._socket.settimeout(PATIENCE_S)
        with suppress(OSError):  # `poll` then says what became of it
            self._socket.sendall(framed(job), socket.MSG_NOSIGNAL)
        self._socket.setblocking(False)

    @property
    def is_ours(self) -> bool:
        """False in a fork of the process that started it."""
        return os.getpid() == self._owner_pid

    def tell(self, word: bytes) -> None:
        """Never waits: a worker whose socket is full has been told already."""
        with suppress(OSError):
            self._socket.send(word, socket.MSG_NOSIGNAL)

    def end_job(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def poll(self) -> object | None:
        """The next message, if it has come."""
        with self._lock:
            while (message := take_message(self._received)) is None:
                has_exited = self._process.has_exited()
                try:
                    data = self._socket.recv(_CHUNK_BYTES)
                except BlockingIOError:
                    if not has_exited:
                        return None
                    data = b""
                except OSError:
                    data = b""
                if not data:
                    raise self._died()
                self._received += data
        if isinstance(message, Failed):
            raise message.error()
        return message

    def _died(self) -> JtraceError:
        self.close()
        return JtraceError(
            "the tracer's process ended early",
            "if it was not killed on purpose, its standard error or `jtrace doctor` may say why",
        )

    def wait(self) -> None:
        """Until `poll` may have something, or for a moment."""
        if (fd := self._socket.fileno()) >= 0:
            poller = select.poll()
            poller.register(fd, select.POLLIN)
            poller.poll(_LOOK_AGAIN_MS)

    def receive(self, timeout_s: float | None = PATIENCE_S) -> object:
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        while (message := self.poll()) is None:
            check_deadline(deadline)
            self.wait()
        return message

    def terminate(self) -> None:
        """The worker of a command passes SIGTERM on to it."""
        self._process.send_signal(signal.SIGTERM)

    def close(self, wait_s: float = _EXIT_WAIT_S) -> None:
        """Kills it if it does not leave in that time."""
        self._is_open = False
        self._socket.close()
        if not self.is_ours:
            return
        try:
            self._process.has_exited(wait_s)
        finally:
            self._process.send_signal(signal.SIGKILL)
            self._process.has_exited(_EXIT_WAIT_S)
            self._process.close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # In a shutdown the modules that closing needs are emptied, and the worker leaves by itself.
        if self._is_open and not is_finalizing():
            self.close(0)

    def has_exited(self, wait_s: float) -> bool:
        return self._process.has_exited(wait_s)


def check_deadline(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() > deadline:
        raise JtraceError(
            f"the tracer's process has not answered for {PATIENCE_S:g} s",
            "check that it was not stopped, and that `jtrace doctor` runs",
        )
