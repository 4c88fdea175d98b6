"""The tracer's end of markers/hold.c, which holds a program at load until its probes are live."""

import os
import select
import socket
import stat
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jtrace import markers

HOLD_LIMIT_S = 2
SHARED_FOLDER = "/var/cache/jtrace"
_MAX_REQUESTS_PER_TURN = 64
_ASAN_OPTION = "verify_asan_link_order=0"


def _anyone_can_load(path: str) -> bool:
    if {":", " ", "$"} & set(path) or not os.stat(path).st_mode & stat.S_IROTH:
        return False
    while path != "/":
        path = os.path.dirname(path)
        if not os.stat(path).st_mode & stat.S_IXOTH:
            return False
    return True


def _shared_copy(module: str) -> str:
    with open(module, "rb") as file:
        code = file.read()
    path = f"{SHARED_FOLDER}/hold-{zlib.crc32(code):08x}.so"
    if not os.path.exists(path):
        os.makedirs(SHARED_FOLDER, exist_ok=True)
        os.chmod(SHARED_FOLDER, 0o755)
        draft = f"{path}.{os.getpid()}"
        with open(draft, "xb") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(code)
        os.replace(draft, path)
    return path


def _module_path() -> str:
    """A path that every descendant can load, whichever user it becomes, and after jtrace is gone.

    Otherwise the loader would complain on the program's standard error.
    """
    module = os.path.realpath(os.path.join(os.path.dirname(markers.__file__), "hold.so"))
    return module if _anyone_can_load(module) else _shared_copy(module)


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
        self._module = _module_path()
        self._name = "jtrace-" + os.urandom(13).hex()[:25]
        # Anyone can see the socket's name. Only the target's environment has this.
        self._secret = os.urandom(16).hex()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind("\0" + self._name)

    def variables(self, environment: Mapping[str, str], *, every_file: bool) -> dict[str, str]:
        earlier = environment.get("LD_PRELOAD", "")
        return {
            "LD_PRELOAD": f"{earlier}:{self._module}" if earlier else self._module,
            "JTRACE_HOLD": self._name + self._secret + "*" * every_file,
            # For a program that replaces the default that hold.c gives it.
            "ASAN_OPTIONS": ":".join(filter(None, [_ASAN_OPTION, environment.get("ASAN_OPTIONS")])),
        }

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
