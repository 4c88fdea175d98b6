"""A process that reports the signals that reach it.

The kernel does not say whether a signal was sent to one process or to many. If a witness gets it
too, it was sent to many.
"""

import ctypes
import os
import select
import signal
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

from jtrace.kernel.signals import Signal, SignalFile
from jtrace.kernel.syscalls import libc
from jtrace.target.helper_process import fork_helper

# Without "jtrace" in it, so that `pkill jtrace` counts as a signal to jtrace alone.
_NAME = b"signal-witness"
_PR_SET_NAME = 15
_ARG_START_FIELD, _ARG_END_FIELD = 48, 49

_CATCH_UP, _WAKE_WITH_COMMAND, _AWAKE = b"c", b"w", b"a"
_REPORT = struct.Struct("II")  # a signal and its sender, or zeros in answer to _CATCH_UP
_ANSWER_WAIT_MS = 500
_FIRST_LOOK_MS, _LONGEST_LOOK_MS = 2, 250


def _stat_field(pid: int | str, number: int) -> bytes:
    """Numbered as in proc(5), from 3 on."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()[number - 3]


def _rename(command: Sequence[str]) -> None:
    """The title has the command's words, as jtrace's has, so `pkill -f` hits both or neither."""
    libc.prctl(_PR_SET_NAME, _NAME, 0, 0, 0)
    with suppress(OSError):
        start, end = (int(_stat_field("self", n)) for n in (_ARG_START_FIELD, _ARG_END_FIELD))
        title = b" ".join([_NAME, *map(os.fsencode, command)])[: end - start - 1]
        ctypes.memmove(start, title.ljust(end - start, b"\0"), end - start)


def _is_stopped(pid: int) -> bool:
    try:
        return _stat_field(pid, 3) in (b"T", b"t")
    except OSError:
        return False


def _serve(tracer: socket.socket, command_pid: int) -> None:
    signals, tracer_pid = SignalFile(signal.valid_signals()), os.getppid()
    poller = select.poll()
    for file in (tracer, signals):
        poller.register(file, select.POLLIN)
    look_ms: float | None = None
    while True:
        order = tracer.recv(1) if tracer.fileno() in dict(poller.poll(look_ms)) else None
        if order == b"":
            return
        while taken := signals.take():
            for each in taken:
                tracer.send(_REPORT.pack(each.number, each.sender))
        if order == _CATCH_UP:
            tracer.send(_REPORT.pack(0, 0))
        elif order:
            look_ms = _FIRST_LOOK_MS if order == _WAKE_WITH_COMMAND else None
        elif look_ms:
            look_ms = min(look_ms * 1.2, _LONGEST_LOOK_MS)
            if not _is_stopped(command_pid):
                os.kill(tracer_pid, signal.SIGCONT)


class Witness:
    """The tracer's handle on a witness, which is inside the tracer's process group or not."""

    def __init__(self, command: Sequence[str], command_pid: int, *, is_inside: bool) -> None:
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

        def work() -> None:
            _rename(command)
            _serve(theirs, command_pid)

        with theirs:
            self.pid = fork_helper(work, kept_fds=[theirs.fileno()])
        if not is_inside:
            os.setpgid(self.pid, self.pid)
        self._socket.setblocking(False)
        self._answers_due = 0
        self.is_alive = True

    def fileno(self) -> int:
        return self._socket.fileno()

    def _tell(self, order: bytes) -> None:
        with suppress(OSError):
            self._socket.send(order, socket.MSG_NOSIGNAL)

    def take(self) -> list[Signal]:
        """The signals that it has reported since the last call."""
        seen = []
        try:
            with suppress(ConnectionError):
                while report := self._socket.recv(_REPORT.size):
                    number, sender = _REPORT.unpack(report)
                    if number:
                        seen.append(Signal(number, sender))
                    else:
                        self._answers_due -= 1
        except BlockingIOError:
            return seen
        self.is_alive = False
        return seen

    def catch_up(self) -> list[Signal]:
        """As `take`, but waits for all that has reached it by now."""
        self._tell(_CATCH_UP)
        self._answers_due += 1
        poller, seen = select.poll(), []
        poller.register(self, select.POLLIN)
        while self.is_alive and self._answers_due:
            if not poller.poll(_ANSWER_WAIT_MS):
                os.kill(self.pid, signal.SIGCONT)  # it was stopped with the job, and left behind
                break
            seen += self.take()
        return seen

    def wake_tracer_with_command(self, is_wanted: bool) -> None:
        """Has it continue the tracer once the command is no longer stopped."""
        self._tell(_WAKE_WITH_COMMAND if is_wanted else _AWAKE)

    def close(self) -> None:
        self._socket.close()
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
