"""The client's handle on a tracer that runs in a process of its own.

There, the tracer takes neither the measured program's GIL nor its signals, and its CPU time is
not counted as the program's.
"""

import fcntl
import os
import select
import socket
import subprocess
import threading
import time
import weakref
from contextlib import ExitStack, suppress

from jtrace.api.messages import CommandJob, Failed, Job, framed, take_message
from jtrace.collect import apart
from jtrace.errors import JtraceError
from jtrace.kernel.syscalls import pidfd_open

# A healthy worker answers within a second.
PATIENCE_S = 60.0

_CHUNK_BYTES = 65_536
# Another thread may take the bytes that this one waits for.
_LOOK_AGAIN_MS = 250
_EXIT_WAIT_S = 5.0

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_sockets_in_child() -> None:
    for each in list(_sockets):
        each.close()


os.register_at_fork(after_in_child=_close_sockets_in_child)


def _spawn(their_end: socket.socket, *, runs_command: bool) -> subprocess.Popen[bytes]:
    # A command shares the caller's terminal and its Ctrl-C, as with subprocess.run.
    streams = None if runs_command else subprocess.DEVNULL
    with ExitStack() as cleanup:
        own_pidfd = pidfd_open(os.getpid())
        cleanup.callback(os.close, own_pidfd)
        fds = []
        for fd in (their_end.fileno(), own_pidfd):
            # In a program that has closed its standard streams, these may have their numbers.
            fds.append(fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3))
            cleanup.callback(os.close, fds[-1])
        return subprocess.Popen(
            apart.command("jtrace.api.jobs", fds, apart.package_folders(), with_site=True),
            pass_fds=fds,
            stdin=streams,
            stdout=streams,
            start_new_session=not runs_command,
        )


def _dispose(owner_pid: int, process: subprocess.Popen[bytes], our_end: socket.socket) -> None:
    our_end.close()
    if os.getpid() == owner_pid:
        process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_EXIT_WAIT_S)
    else:
        process.returncode = 0  # it is not this fork's to wait for


class Worker:
    """`poll` and `wait` may be called from any thread."""

    def __init__(self, job: Job) -> None:
        self._owner_pid = os.getpid()
        self._received = bytearray()
        self._lock = threading.RLock()
        try:
            self._socket, their_end = socket.socketpair()
            _sockets.add(self._socket)
            with their_end:
                self._process = _spawn(their_end, runs_command=isinstance(job, CommandJob))
        except OSError as error:
            raise JtraceError(
                f"the tracer's process could not be started ({error})",
                "check sys.executable, and the limits on processes and open files",
            ) from error
        self._dispose = weakref.finalize(
            self, _dispose, self._owner_pid, self._process, self._socket
        )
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
                has_exited = self._process.poll() is not None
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
        code = self._process.returncode
        how = f"by signal {-code}" if code and code < 0 else f"with exit code {code}"
        return JtraceError(
            f"the tracer's process ended early, {how}",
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
        self._process.terminate()

    def close(self, wait_s: float = _EXIT_WAIT_S) -> None:
        """Kills it if it does not leave in that time."""
        self._socket.close()
        try:
            if self.is_ours:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(wait_s)
        finally:
            self._dispose()

    def has_exited(self, wait_s: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(wait_s)
        return self._process.returncode is not None


def check_deadline(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() > deadline:
        raise JtraceError(
            f"the tracer's process has not answered for {PATIENCE_S:g} s",
            "check that it was not stopped, and that `jtrace doctor` runs",
        )
