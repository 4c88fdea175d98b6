"""Tracing commands many times, each run on its own, and all with one idle figure."""

import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from jtrace import __version__
from jtrace.errors import JtraceError
from jtrace.kernel.outlets import note_termination
from jtrace.kernel.signals import STOP_SIGNALS, Signal, raise_with_default_action
from jtrace.model.compare.one_idle import learnt_idle, pinned_setup, with_idle_origin
from jtrace.model.compare.repeats import (
    Repeats,
    Run,
    others_cpu_s,
    repeats_of,
    run_of,
    unfinished_warmup,
)
from jtrace.model.report import Energy
from jtrace.model.settings import Settings, Setup
from jtrace.model.step import Step
from jtrace.model.text import decode_path
from jtrace.model.window import Window
from jtrace.store.recording.layout import Ending, Header
from jtrace.target.inherited import ignored_signals
from jtrace.target.launch import find_program
from jtrace.target.signal_relay import CommandSignals
from jtrace.target.user import User
from jtrace.workflows.run import launch_notes, trace_command
from jtrace.workflows.signals import stopping_signals

if TYPE_CHECKING:
    from jtrace.store.recording.writer import Recorder

_Observer = Callable[[Setup, Step], None]


class Plan(NamedTuple):
    repeats: int
    warmups: int
    on_progress: Callable[[int, int], None] = lambda _done, _warmups_left: None
    """Called before each run, with the runs that are done and the warm-ups that are left."""


class _StopSignals(CommandSignals):
    """The command gets them as ever, but whatever it makes of them, no further run begins."""

    def __init__(self) -> None:
        super().__init__(job_control=True)
        self._stopping = {signal.SIGQUIT, *stopping_signals()}
        self._lock = threading.Lock()
        self.first: int | None = None

    def take(self) -> list[Signal]:
        with self._lock:
            taken = super().take()
            stopping = (each.number for each in taken if each.number in self._stopping)
            self.first = self.first or next(stopping, None)
        return taken

    def take_between_runs(self) -> None:
        """With no command to follow, Ctrl-Z stops jtrace itself."""
        while taken := self.take():
            for each in taken:
                if each.number == signal.SIGTERM:
                    note_termination()
                elif each.number in STOP_SIGNALS and each.number not in ignored_signals():
                    raise_with_default_action(each.number)


class _RunLog:
    def __init__(self, signals: _StopSignals, *, keeps_windows: bool) -> None:
        self._signals = signals
        self._keeps_windows = keeps_windows
        self.setup: Setup | None = None
        self.windows: list[Window] = []
        self.others_cpu_s = 0.0

    def add(self, observe: _Observer | None, setup: Setup, step: Step) -> None:
        self.setup, window = setup, step.window
        self.others_cpu_s += others_cpu_s(window)
        if self._keeps_windows and setup.domains and not setup.split.knows_idle:
            self.windows.append(window)
        if window.is_last:
            self._signals.take_between_runs()
        if observe:
            is_finished = window.is_last and not self._signals.first
            observe(setup, step._replace(window=window._replace(is_last=is_finished)))


class Runner:
    """Signals stay blocked from its making on, so make it in the main thread, before any other."""

    def __init__(
        self,
        settings: Settings,
        environment: Mapping[str, str],
        *,
        user: User | None = None,
        hold: bool = True,
        token_pattern: str | None = None,
    ) -> None:
        self._settings = settings
        self._environment = environment
        self._user = user
        self._has_tokens = token_pattern is not None
        self._signals = _StopSignals()
        self._trace = partial(
            trace_command, user=user, hold=hold, token_pattern=token_pattern, signals=self._signals
        )
        self._is_first = True
        self._learnt: Energy | None = None

    @property
    def interval_s(self) -> float:
        return self._settings.interval_s

    def stop_signal(self) -> int | None:
        self._signals.take_between_runs()
        return self._signals.first

    @property
    def fatal_signal(self) -> int | None:
        """The signal that killed the last command."""
        return self._signals.fatal

    def can_find(self, program: str) -> bool:
        """Whether it is on the PATH that commands get."""
        user, own = self._user, self._environment
        return bool(find_program(program, user.environment(own) if user else own, user))

    def run(
        self,
        command: Sequence[str],
        *,
        is_warmup: bool = False,
        observe: _Observer | None = None,
        streams: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> Run:
        """`observe` sees no `is_last` window of a run that was interrupted."""
        teaches_idle = self._is_first and not is_warmup
        log = _RunLog(self._signals, keeps_windows=teaches_idle)
        watch = partial(log.add, observe)
        with self._trace(
            command, self._environment, self._settings, observe=watch, streams=streams
        ) as report:
            assert log.setup
        remarks = launch_notes(command, log.setup.root_pid, self._has_tokens, report)
        self._is_first &= is_warmup
        if teaches_idle and (learnt := learnt_idle(report)):
            setup = pinned_setup(log.setup, learnt)
            self._learnt, self._settings = (
                learnt,
                self._settings._replace(split=setup.split.options),
            )
            report = run_of(setup, log.windows, report.exit_code, remarks).report
        report = with_idle_origin(report, self._learnt)
        return Run(report, log.others_cpu_s, bool(self._signals.first), tuple(remarks))

    def close(self) -> None:
        self._signals.close()


class _RunRecorder:
    def __init__(self, recorder: "Recorder", subject: str, interval_s: float, repeats: int) -> None:
        self._recorder = recorder
        self._header_of = partial(
            Header,
            subject=subject,
            interval_s=interval_s,
            jtrace_version=__version__,
            repeats=repeats,
        )
        self._has_begun = False

    def add(self, setup: Setup, step: Step) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._recorder.begin(self._header_of(setup))
        self._recorder.add(step)

    def close(self, exit_code: int | None, notes: tuple[str, ...]) -> None:
        self._recorder.close(Ending(exit_code, notes))


def _input_rewinder() -> Callable[[], object]:
    """Each run reads the same input, if that is a file."""
    try:
        return partial(os.lseek, 0, os.lseek(0, 0, os.SEEK_CUR), os.SEEK_SET)
    except OSError:
        return lambda: None


class Outcome(NamedTuple):
    repeats: Repeats | None
    """None if a signal came before the first run."""
    exit_code: int
    """-N if signal N ended the series."""
    failure: JtraceError | None = None
    """What kept a later run from being traced."""


def repeat_command(
    runner: Runner, command: Sequence[str], plan: Plan, recorder: "Recorder | None" = None
) -> Outcome:
    """Ends at the first run that fails."""
    subject, rewind = decode_path(" ".join(command)), _input_rewinder()
    recording = recorder and _RunRecorder(recorder, subject, runner.interval_s, plan.repeats)
    runs: list[Run] = []
    failure = None
    for number in range(-plan.warmups, plan.repeats):
        if runner.stop_signal() or (runs and not runs[-1].counts):
            break
        plan.on_progress(len(runs), max(0, -number))
        rewind()
        observe = recording.add if recording and number >= 0 else None
        try:
            run = runner.run(command, is_warmup=number < 0, observe=observe)
        except JtraceError as error:
            if not runs:
                raise
            failure = error
            break
        if number >= 0:
            runs.append(run)
        elif not run.counts:
            return Outcome(unfinished_warmup(run), _exit_code(runner, run))
    if not runs:
        return Outcome(None, -(runner.stop_signal() or 0))
    repeats = repeats_of(runs, plan.repeats)
    if recording:
        recording.close(runs[-1].report.exit_code, repeats.remarks)
    is_whole = len(repeats.samples) == plan.repeats
    return Outcome(repeats, 0 if is_whole else _exit_code(runner, runs[-1]), failure)


def _exit_code(runner: Runner, last: Run) -> int:
    number = runner.stop_signal() or runner.fatal_signal
    return -number if number else last.report.exit_code or 0
