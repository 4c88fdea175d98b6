"""The process that a worker runs in: a child of this one, or detached from it."""

import ctypes
import fcntl
import functools
import os
import re
import select
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from ctypes import c_char_p, c_int, c_long
from typing import Protocol

from jtrace.collect import apart
from jtrace.errors import JtraceError
from jtrace.kernel.syscalls import pidfd_open, pidfd_send_signal

_MODULE = "jtrace.api.jobs"
_STARTER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "start_detached.so")
_STARTER_STACK_BYTES = 65_536
_KEEP_OWN_FD = -1
_STANDARD_STREAMS = 3
_P_PIDFD = 3


class WorkerProcess(Protocol):
    def has_exited(self, wait_s: float = 0) -> bool: ...

    def send_signal(self, number: int) -> None: ...

    def close(self) -> None:
        """Lets go of the process, whether it has exited or not. It may be called again."""


def find_python() -> str:
    """A program that starts this very Python.

    `sys.executable` may not be one. Where Python is embedded, as in uWSGI, it is the host program
    or whichever Python comes first on the PATH, and in a bundle it is the application.
    """
    with suppress(OSError):
        is_named_python = re.fullmatch(r"python[\d.]*[dt]*", os.path.basename(sys.executable or ""))
        is_bundle = hasattr(sys, "frozen")
        if is_named_python and not is_bundle and os.path.samefile(sys.executable, "/proc/self/exe"):
            return sys.executable
    name = f"python{sys.version_info.major}.{sys.version_info.minor}{sys.abiflags}"
    for prefix in (sys.exec_prefix, sys.base_exec_prefix):
        if os.access(path := os.path.join(prefix, "bin", name), os.X_OK):
            return path
    raise JtraceError(
        f"the tracer needs Python as a program, and this embedded or bundled one has no {path}",
        "trace the program from outside with `jtrace run`, which sees its markers",
    )


def _command(fds: Sequence[int]) -> list[str]:
    return apart.command(
        _MODULE, fds, apart.package_folders(), with_site=True, python=find_python()
    )


def _copies(fds: Sequence[int], lowest: int, cleanup: ExitStack) -> list[int]:
    """In a program that has closed its standard streams, any descriptor may have their numbers."""
    copies = []
    for fd in fds:
        copies.append(fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, lowest))
        cleanup.callback(os.close, copies[-1])
    return copies


class ChildProcess:
    """For a worker that runs a command.

    With `shares_terminal` that is as under subprocess.run. Else it has no input or output.
    """

    def __init__(self, fds: Sequence[int], *, shares_terminal: bool) -> None:
        streams = None if shares_terminal else subprocess.DEVNULL
        with ExitStack() as cleanup:
            copies = _copies(fds, _STANDARD_STREAMS, cleanup)
            self._child = subprocess.Popen(
                _command(copies),
                pass_fds=copies,
                stdin=streams,
                stdout=streams,
                start_new_session=not shares_terminal,
            )

    def has_exited(self, wait_s: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(wait_s)
        return self._child.returncode is not None

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def close(self) -> None:
        self._child.poll()  # in a fork, this finds that there is nothing to wait for


@functools.cache
def _starter() -> ctypes.CDLL:
    return ctypes.CDLL(_STARTER)


def _start_detached(command: Sequence[str], fds: Sequence[int]) -> int:
    pid: int = _starter().jtrace_start_detached(
        (c_char_p * (len(command) + 1))(*map(os.fsencode, command)),
        (c_int * len(fds))(*fds),
        len(fds),
        ctypes.create_string_buffer(_STARTER_STACK_BYTES),
        c_long(_STARTER_STACK_BYTES),
    )
    if pid < 0:
        raise OSError(-pid, os.strerror(-pid), command[0])
    return pid


class DetachedProcess:
    """For a worker that runs beside the program, which must not find it among its children.

    It has a session of its own, and of the standard streams only the error stream.
    """

    def __init__(self, fds: Sequence[int]) -> None:
        numbers = range(_STANDARD_STREAMS, _STANDARD_STREAMS + len(fds))
        command = _command(numbers)
        with ExitStack() as cleanup:
            null = cleanup.enter_context(open(os.devnull, "r+b", buffering=0)).fileno()
            null, *copies = _copies([null, *fds], numbers.stop, cleanup)
            pid = _start_detached(command, [null, null, _KEEP_OWN_FD, *copies])
        self._pidfd: int | None = pidfd_open(pid)

    def has_exited(self, wait_s: float = 0) -> bool:
        if (pidfd := self._pidfd) is None:
            return True
        poller = select.poll()
        poller.register(pidfd, select.POLLIN)
        return bool(poller.poll(wait_s * 1000))

    def send_signal(self, number: int) -> None:
        if (pidfd := self._pidfd) is not None:
            with suppress(ProcessLookupError):
                pidfd_send_signal(pidfd, number)

    def close(self) -> None:
        pidfd, self._pidfd = self._pidfd, None
        if pidfd is not None:
            # The first process of a container is given every orphan, this one too.
            with suppress(ChildProcessError):
                os.waitid(_P_PIDFD, pidfd, os.WEXITED | os.WNOHANG)
            os.close(pidfd)
