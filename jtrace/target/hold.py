"""The tracer's end of markers/hold.c, which holds a process until its probes are live."""

import _socket as socket  # the wrapper takes 5 ms to import, and the ledger's load would wait
import os
import select
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum

from jtrace.kernel.own_process import seccomp_filters

HOLD_LIMIT_S = 2
_VARIABLE = "JTRACE_HOLD"
_MAX_TRACERS = 3
_MAX_REQUESTS_PER_TURN = 64
_CREDENTIALS = struct.Struct("iII")
_CONTROL_BYTES = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(struct.calcsize("2i"))


def _is_pipe(fd: int) -> bool:
    """Root must not write to a file that a program has chosen."""
    return stat.S_ISFIFO(os.fstat(fd).st_mode)


class HoldReason(IntEnum):
    """Why a process asks to be held, as in markers/hold.c."""

    LOADED = 0
    FORKED = 1
    UNLOADED = 2
    EXECUTING = 3


class HoldRequest:
    """A process that waits for its probes."""

    def __init__(self, pid: int, reason: int, release_fd: int, file_fd: int | None = None) -> None:
        self.pid = pid
        self.reason = reason
        self.file_fd = file_fd
        """The file that it has loaded, or is about to execute."""
        self.has_probes = False
        """The answer. If so, the children of the process will wait for theirs."""
        self._release_fd = release_fd

    def is_still_held(self) -> bool:
        poller = select.poll()
        poller.register(self._release_fd, select.POLLERR)
        return not poller.poll(0)

    def close(self) -> None:
        """Lets the process go on."""
        if self.file_fd is not None:
            os.close(self.file_fd)  # first, or it could keep the file's mount busy
        with suppress(OSError):
            os.write(self._release_fd, bytes([self.has_probes]))
        os.close(self._release_fd)


class Hold:
    """The socket at which the processes of one command ask to be held."""

    def __init__(self) -> None:
        self._name = "jtrace-" + os.urandom(13).hex()[:25]
        # Anyone can see the socket's name. Only the target's environment has this.
        self._secret = os.urandom(16).hex()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind("\0" + self._name)

    def variables(self, *, every_file: bool) -> dict[str, str]:
        """Tracers around this one go on holding the command's processes."""
        own = f"{self._name}{self._secret}{'*' if every_file else '-'}{seccomp_filters()}"
        outer = filter(None, os.environ.get(_VARIABLE, "").split(","))
        return {_VARIABLE: ",".join([own, *outer][:_MAX_TRACERS])}

    def fileno(self) -> int:
        return self._socket.fileno()

    def requests(self) -> Iterator[HoldRequest]:
        for _ in range(_MAX_REQUESTS_PER_TURN):
            try:
                body, controls, _, _ = self._socket.recvmsg(
                    64, _CONTROL_BYTES, socket.MSG_CMSG_CLOEXEC
                )
            except BlockingIOError:
                return
            data = {kind: content for _, kind, content in controls}
            fds = memoryview(data.get(socket.SCM_RIGHTS, b"")).cast("i").tolist()
            pid, _, _ = _CREDENTIALS.unpack(data[socket.SCM_CREDENTIALS])
            is_targets = body[:-1] == self._secret.encode()
            if is_targets and pid and 1 <= len(fds) <= 2 and _is_pipe(fds[0]):
                os.set_blocking(fds[0], False)
                yield HoldRequest(pid, body[-1], *fds)
            else:
                for fd in fds:
                    os.close(fd)

    def close(self) -> None:
        """Every process that is waiting goes on."""
        self._socket.close()
