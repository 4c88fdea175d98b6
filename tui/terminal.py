"""Textual's driver, made to cope with a terminal that stalls, closes or goes to another job."""

import os
import signal
import threading
from contextlib import suppress
from typing import ClassVar, Protocol

from textual.drivers.linux_driver import LinuxDriver

_CHECK_S = 0.2


class Output(Protocol):
    """The way to the terminal. It never blocks, and keeps what the terminal has not taken."""

    @property
    def is_behind(self) -> bool: ...

    def fileno(self) -> int: ...

    def send(self, data: bytes = b"") -> None: ...


def _is_in_background(terminal_fd: int) -> bool:
    try:
        return os.tcgetpgrp(terminal_fd) != os.getpgrp()
    except OSError:  # it is not the controlling terminal, so there is no job control
        return False


def _set_job_control(disposition: signal.Handlers) -> None:
    for number in (signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(number, disposition)


class TerminalDriver(LinuxDriver):
    """A driver that never waits for the terminal, and ends the app when that closes.

    Textual's own writes from a thread behind a short queue. When the terminal stalls or closes,
    the queue fills, and the app then waits for good.
    """

    output: ClassVar[Output]
    _is_shown = _is_wanted = False

    @classmethod
    def writing_to(cls, output: Output) -> "type[TerminalDriver]":
        """Textual takes a class, and makes the driver itself."""
        return type(cls.__name__, (cls,), {"output": output})

    def _get_terminal_size(self) -> tuple[int, int]:
        """Textual asks standard output, which may be a file. A serial line tells no size."""
        columns = rows = 0
        with suppress(OSError):
            columns, rows = os.get_terminal_size(self.output.fileno())
        return columns or 80, rows or 24

    def write(self, data: str) -> None:
        if not self._is_shown:
            return
        if threading.current_thread() is threading.main_thread():
            self._send(data.encode(errors="replace"))
        else:  # the thread that reads keys answers the terminal too
            self._loop.call_soon_threadsafe(self.write, data)

    def _send(self, data: bytes = b"") -> None:
        with suppress(OSError):  # `_check` sees that it has closed
            self.output.send(data)
        if self.output.is_behind:
            self._loop.add_writer(self.output, self._send)
        else:
            self._loop.remove_writer(self.output)

    def _check(self) -> None:
        # SIGHUP cannot be relied on: it may be ignored, or go to the session's leader alone.
        if not (os.isatty(self.fileno) and os.isatty(self.output.fileno())):
            self._app.exit()
            return
        self._show()
        self._loop.call_later(_CHECK_S, self._check)

    def _show(self) -> None:
        """In the background the view stays hidden, and the trace goes on."""
        if self._is_wanted and not self._is_shown and not _is_in_background(self.fileno):
            self._is_shown = True
            super().start_application_mode()  # type: ignore[no-untyped-call]
            # After SIGSTOP the shell has the terminal. These would then stop the view as it ends.
            _set_job_control(signal.SIG_IGN)
            self._app.refresh(layout=True)

    def _hide(self) -> None:
        if self._is_shown:
            super().stop_application_mode()
            self.close()
            self._is_shown = False
            _set_job_control(signal.SIG_DFL)

    def _suspend(self) -> None:
        self._hide()
        signal.raise_signal(signal.SIGSTOP)

    def _resume(self) -> None:
        """A shell may have reset the terminal meanwhile, or there may have been no stop at all."""
        self._hide()
        self._show()

    def start_application_mode(self) -> None:
        self._is_wanted = True
        self._loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        self._loop.add_signal_handler(signal.SIGCONT, self._resume)
        if _is_in_background(self.fileno):
            signal.raise_signal(signal.SIGTTOU)  # the way to ask a shell, or sudo, for the terminal
        self._check()

    def stop_application_mode(self) -> None:
        self._is_wanted = False
        self._hide()

    def disable_input(self) -> None:
        if self._is_shown:
            super().disable_input()

    def run_input_thread(self) -> None:
        while not self.exit_event.is_set():
            try:
                super().run_input_thread()
            except UnicodeDecodeError:
                continue  # line noise, or a key in another encoding
            except OSError:  # it has closed, or is another job's
                self.exit_event.wait(_CHECK_S)
