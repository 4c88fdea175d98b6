"""Following a command's output when it is a terminal, by way of a pseudo-terminal."""

import fcntl
import os
import select
import signal
import termios
from contextlib import suppress
from typing import Any

from jtrace.kernel.signals import SignalFile
from jtrace.target.token_pipe import PipeTap, is_stdout
from jtrace.target.token_reporter import TokenReporter

_STDIN, _STDOUT = 0, 1
_OUTPUT_FLAGS = 1  # their place in the list that termios gives


def _foreground_group() -> int | None:
    """None unless standard output is the controlling terminal."""
    try:
        return os.tcgetpgrp(_STDOUT)
    except OSError:
        return None


def _window_size(terminal: int) -> bytes:
    return fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8))


class TerminalTap(PipeTap):
    """Only the output takes the detour. Keys and job control stay with the real terminal.

    So the modes that the command sets on its output, as curses does, are copied to that terminal,
    and the size of its window is copied back.
    """

    def __init__(self) -> None:
        super().__init__(os.openpty())
        # Pagers read keys from standard error, and shells control jobs through it.
        if _foreground_group() is not None or is_stdout(_STDIN):
            self.shares_stderr = False
        modes = termios.tcgetattr(_STDOUT)
        self._output_flags = modes[_OUTPUT_FLAGS]
        modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal does that
        termios.tcsetattr(self.stdout, termios.TCSANOW, modes)
        fcntl.ioctl(self.stdout, termios.TIOCSWINSZ, _window_size(_STDOUT))
        self._first_modes = self._modes = termios.tcgetattr(self.stdout)
        self._modes_set: list[Any] | None = None
        self._are_modes_due = False
        self._device = os.fstat(self.stdout).st_rdev
        self._watched = os.dup(self.stdout)
        self.fds += (self._watched,)

    def follow(self, reporter: TokenReporter) -> None:
        self._signals = SignalFile([signal.SIGWINCH, signal.SIGCONT])
        # A change of modes wakes those who wait to write.
        self._changes = select.epoll()
        self._changes.register(self._watched, select.EPOLLOUT | select.EPOLLET)
        self._handlers[self._changes.fileno()] = self._copy_modes
        self._handlers[self._signals.fileno()] = self._take_signals
        super().follow(reporter)

    def _command_ended(self) -> None:
        self._copy_modes()
        os.close(self._watched)  # else the output would never end

    def _write(self, data: bytes) -> None:
        self._copy_modes()  # before the prompt that asks for a key
        super()._write(data)

    def _take_signals(self) -> None:
        self._signals.take()
        if (size := _window_size(_STDOUT)) != _window_size(self._source):
            fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)
            # The command may have asked already, at the terminal's own signal.
            if group := self._command_in_foreground():
                with suppress(OSError):
                    os.killpg(group, signal.SIGWINCH)
        self._copy_modes()

    def _command_in_foreground(self) -> int | None:
        """The foreground process group, if it is jtrace's or writes to the pseudo-terminal."""
        group = _foreground_group()
        with suppress(OSError):
            if group == os.getpgrp() or os.stat(f"/proc/{group}/fd/1").st_rdev == self._device:
                return group
        return None

    def _copy_modes(self) -> None:
        self._changes.poll(0)
        with suppress(termios.error):
            modes = termios.tcgetattr(self._source)
            self._are_modes_due |= modes != self._modes
            self._modes = list(modes)
            if not self._are_modes_due:
                return
            if _foreground_group() is not None and not self._command_in_foreground():
                return  # until `fg`
            self._are_modes_due = False
            if modes == self._first_modes and termios.tcgetattr(_STDOUT) != self._modes_set:
                return  # another program has set its own since
            modes[_OUTPUT_FLAGS] = self._output_flags
            termios.tcsetattr(_STDOUT, termios.TCSANOW, modes)
            self._modes_set = termios.tcgetattr(_STDOUT)
