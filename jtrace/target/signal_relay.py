"""Standing in for a command: it gets jtrace's signals, and jtrace stops when it does.

The command shares jtrace's process group, as under `time`. So a signal to the group, or to every
process of a cgroup, has reached it already, and must not be passed on as well. Each signal is held
for a moment, and dropped if a witness in the command's position gets it too.
"""

import math
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from jtrace.kernel.outlets import note_termination
from jtrace.kernel.signals import STOP_SIGNALS, Signal, SignalFile, raise_with_default_action
from jtrace.target.inherited import ignored_signals
from jtrace.target.launch import LaunchedCommand
from jtrace.target.witness import Witness

# For a sender that signals one process after another, as systemd and Slurm do.
_HOLD_S = 0.1
_JOB_CONTROL = {*STOP_SIGNALS, signal.SIGCONT, signal.SIGWINCH}
# When the kernel sends these, they are about jtrace's own children, files and CPU time.
_ABOUT_OURSELVES = {signal.SIGCHLD, signal.SIGIO, signal.SIGURG, signal.SIGXCPU}


class CommandSignals(SignalFile):
    """The signals that jtrace takes on behalf of its commands. Make it before any thread.

    With `job_control`, that is every signal, and jtrace stops when its command does. Without it,
    jtrace keeps the terminal's signals for itself, as it must while it shows a view.
    """

    def __init__(self, *, job_control: bool) -> None:
        ignored_signals()
        super().__init__(signal.valid_signals() - (set() if job_control else _JOB_CONTROL))
        self.job_control = job_control
        self.fatal: int | None = None
        """The signal that killed the last command."""


class _Held:
    """A signal that jtrace got, and may yet pass on."""

    def __init__(self, signal: Signal, due_s: float) -> None:
        self.signal = signal
        self.due_s = due_s
        self.was_for_group = False


class _Sighting:
    """A signal that a witness got."""

    def __init__(self, signal: Signal, expires_s: float, reached_command: bool) -> None:
        self.signal = signal
        self.expires_s = expires_s
        self.reached_command = reached_command
        self.is_matched = False


class SignalRelay:
    """Relays in a thread of its own, until the command exits.

    It is also the trace's `Interrupt`, and never fires: the command decides what a signal means.
    """

    def __init__(
        self, signals: CommandSignals, target: LaunchedCommand, words: Sequence[str]
    ) -> None:
        self.on_termination: Callable[[], None] = lambda: None
        self._signals = signals
        self._target = target
        self._held: list[_Held] = []
        self._sightings: list[_Sighting] = []
        with ExitStack() as cleanup:
            # A command may leave the group, as `timeout` and interactive shells do.
            self._insider, self._outsider = (
                cleanup.enter_context(closing(Witness(words, target.pid, is_inside=is_inside)))
                for is_inside in (True, False)
            )
            self._closing_fd = os.eventfd(0)
            cleanup.callback(os.close, self._closing_fd)
            self._cleanup = cleanup.pop_all()

    def start(self) -> None:
        self._relay()  # what came during start-up must not find the command under way
        thread = threading.Thread(target=self._run, name="jtrace-signals", daemon=True)
        thread.start()
        self._cleanup.callback(thread.join)
        self._cleanup.callback(os.eventfd_write, self._closing_fd, 1)

    def fileno(self) -> int:
        return self._closing_fd

    def should_stop(self) -> bool:
        return False

    def close(self) -> None:
        self._cleanup.close()

    def _run(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):  # it failed to start, and is reaped
            while self._wait():
                self._relay()
                if self._signals.job_control and not self._held:
                    self._stop_with_command()

    def _relay(self) -> None:
        # Until its exec the command blocks every signal, so a second copy would merge anyway.
        now_s = time.monotonic() if self._target.has_begun else math.inf
        self._take_news(must_be_whole=any(held.due_s <= now_s for held in self._held))
        while self._held and self._held[0].due_s <= now_s:
            self._pass_on(self._held.pop(0))

    def _wait(self) -> bool:
        """Until there is something to do. Returns False at the end."""
        assert self._target.exit_fd is not None
        endings = {self._closing_fd, self._target.exit_fd}
        witnesses = [each for each in (self._insider, self._outsider) if each.is_alive]
        poller = select.poll()
        for fd in (*endings, self._signals.fileno(), *(each.fileno() for each in witnesses)):
            poller.register(fd, select.POLLIN)
        wait_s = max(0, self._held[0].due_s - time.monotonic()) if self._held else None
        ready = poller.poll(None if wait_s is None else math.ceil(wait_s * 1000))
        return endings.isdisjoint(fd for fd, _ in ready)

    def _take_news(self, *, must_be_whole: bool) -> None:
        """The witnesses are read first, so that jtrace's copy of what they saw is there."""
        self._sightings = [each for each in self._sightings if each.expires_s > time.monotonic()]
        is_inside = os.getpgid(self._target.pid) == os.getpgrp()
        for witness in (self._insider, self._outsider):
            in_group = witness is self._insider
            seen = witness.catch_up() if must_be_whole else witness.take()
            expires_s = time.monotonic() + _HOLD_S
            if in_group or not is_inside:
                self._sightings += [
                    _Sighting(each, expires_s, in_group == is_inside) for each in seen
                ]
        while taken := self._signals.take():
            for each in filter(self._is_for_command, taken):
                self._hold(each)
        for sighting in self._sightings:
            self._match(sighting)

    def _is_for_command(self, taken: Signal) -> bool:
        if taken.from_kernel:
            return taken.number not in _ABOUT_OURSELVES
        return taken.sender not in (os.getpid(), self._outsider.pid)

    def _hold(self, taken: Signal) -> None:
        if taken.number == signal.SIGTERM:
            note_termination()
            self.on_termination()
        # The kernel discards a pending stop at SIGCONT, and the other way round. So a witness may
        # never see the earlier one.
        if taken.number == signal.SIGCONT:
            self._held = [each for each in self._held if each.signal.number not in STOP_SIGNALS]
        elif taken.number in STOP_SIGNALS:
            self._held = [each for each in self._held if each.signal.number != signal.SIGCONT]
        self._held.append(_Held(taken, time.monotonic() + _HOLD_S))

    def _match(self, sighting: _Sighting) -> None:
        """Drops the held signals that the command has had already."""
        seen = sighting.signal
        if sighting.is_matched and seen.is_queued:
            return
        alike = [each for each in self._held if each.signal.number == seen.number]
        copies = [each for each in alike if each.signal.sender == seen.sender]
        if not sighting.reached_command:
            for each in copies:
                each.was_for_group = True
            return
        if seen.is_queued:
            dropped = copies[:1]
        else:
            # These merge, as they do while pending. `timeout` signals its child and then the
            # group, and sudo passes on what the group was sent.
            dropped = [each for each in alike if not (sighting.is_matched and each in copies)]
        sighting.is_matched |= bool(copies)
        self._held = [each for each in self._held if each not in dropped]

    def _pass_on(self, held: _Held) -> None:
        pid = self._target.pid
        with suppress(OSError):  # it has become a user whom we may not signal, or its queue is full
            if held.was_for_group and os.getpgid(pid) == pid:
                os.killpg(pid, held.signal.number)
            else:
                self._target.send_signal(held.signal)

    def _stop_with_command(self) -> None:
        """A shell waits for jtrace, so only this gives it the terminal back."""
        if stop := os.waitid(os.P_PID, self._target.pid, os.WSTOPPED | os.WNOHANG):
            # Whoever stopped the command alone will continue it alone.
            self._outsider.wake_tracer_with_command(True)
            with _foreground_restored(os.getpgid(self._target.pid)):
                raise_with_default_action(stop.si_status)
            self._outsider.wake_tracer_with_command(False)


@contextmanager
def _foreground_restored(group: int) -> Iterator[None]:
    """`fg` gives the terminal to jtrace's group, even if the command's own group had it."""
    with ExitStack() as cleanup:
        had_terminal = False
        with suppress(OSError):
            cleanup.callback(os.close, terminal := os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
            had_terminal = os.tcgetpgrp(terminal) == group
        yield
        with suppress(OSError):
            if had_terminal and os.tcgetpgrp(terminal) == os.getpgrp():
                os.tcsetpgrp(terminal, group)
