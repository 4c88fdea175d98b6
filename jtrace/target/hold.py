"""The tracer's end of markers/hold.c, which holds a program at load until its probes are live."""

import _socket as socket  # the wrapper takes 5 ms to import, and the ledger's load would wait
import os
import select
import struct
from collections.abc import Iterator
from typing import NamedTuple

from jtrace.kernel.own_process import seccomp_filters

HOLD_LIMIT_S = 2
_MAX_REQUESTS_PER_TURN = 64


class HoldRequest(NamedTuple):
    file_fd: int
    release_fd: int

    def is_still_held(self) -> bool:
        poller = select.poll()
        poller.register(self.release_fd, select.POLLERR)
        return not poller.poll(0)

    def close(self) -> None:
        """Lets the process go on."""
        os.close(self.file_fd)
        os.close(self.release_fd)


class Hold:
    def __init__(self) -> None:
        self._name = "jtrace-" + os.urandom(13).hex()[:25]
        # Anyone can see the socket's name. Only the target's environment has this.
        self._secret = os.urandom(16).hex()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind("\0" + self._name)

    def variables(self, *, every_file: bool) -> dict[str, str]:
        options = f"{'*' if every_file else '-'}{seccomp_filters()}"
        return {"JTRACE_HOLD": self._name + self._secret + options}

    def fileno(self) -> int:
        return self._socket.fileno()

    def requests(self) -> Iterator[HoldRequest]:
        for _ in range(_MAX_REQUESTS_PER_TURN):
            try:
                body, controls, _, _ = self._socket.recvmsg(
                    64, socket.CMSG_LEN(8), socket.MSG_CMSG_CLOEXEC
                )
            except BlockingIOError:
                return
            fds = [fd for _, _, data in controls for (fd,) in struct.iter_unpack("i", data)]
            if body == self._secret.encode() and len(fds) == 2:
                yield HoldRequest(*fds)
            else:
                for fd in fds:
                    os.close(fd)

    def close(self) -> None:
        """Every process that is waiting goes on."""
        self._socket.close()
