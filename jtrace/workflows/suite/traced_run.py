"""One run of one executable. It takes over its process, which must be a fresh one."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

from jtrace.errors import LaunchError
from jtrace.model.compare.one_idle import learnt_idle, pinned_setup
from jtrace.model.compare.repeats import run_of
from jtrace.model.report import Energy, Report
from jtrace.model.settings import Setup
from jtrace.model.step import Step
from jtrace.model.window import Window
from jtrace.workflows.run import launch_notes, trace_command
from jtrace.workflows.streams import redirected
from jtrace.workflows.suite.outcome import Outcome, RunJob
from jtrace.workflows.suite.watchdog import Watchdog, adopt_orphans, kill_descendants

# More than this is no launcher's: the ledger has missed some of the program's own time.
_MAX_LAUNCHER_NS = 20_000_000


def _cpu_ns(pid: int) -> int:
    """By the clock that clock_getcpuclockid(3) names. It lasts until the process is reaped."""
    return time.clock_gettime_ns(~pid << 3 | 2)


@contextmanager
def _surroundings(job: RunJob, output_fd: int) -> Iterator[None]:
    """Those of the command, for the moment in which it is forked."""
    with ExitStack() as undo:
        undo.callback(os.fchdir, os.open(".", os.O_PATH))
        try:
            with job.user.acting() if job.user else nullcontext():
                os.chdir(job.cwd)
        except OSError as error:
            cause = f"cannot enter {job.cwd!r} ({error.strerror})"
            raise LaunchError(cause, "give the invoking user access to it", 126) from error
        with redirected(dict.fromkeys((1, 2) if job.keeps_stdout else (2,), output_fd)):
            yield


class _Observer:
    """Takes from each step what a report does not keep."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._setup: Setup | None = None
        self._windows: list[Window] = []
        self._released_ns = self._launcher_ns = self._user_ns = self._system_ns = 0

    def __call__(self, setup: Setup, step: Step) -> None:
        window, pid = step.window, setup.root_pid
        if self._setup is None:
            self._setup = setup
            os.setpgid(pid, pid)  # so that a script's `kill 0` spares the tracer
            self._watchdog.start(pid)
        if setup.domains and not setup.split.knows_idle:
            self._windows.append(window)
        for account in window.accounts:
            self._user_ns += account.usage.ticked_user_ns
            self._system_ns += account.usage.ticked_system_ns
            # The ledger counts from the exec, so the rest of its CPU time went on getting there.
            self._launcher_ns -= account.usage.cpu_ns * (account.process.pid == pid)
        if window.warm_up:  # the command is let go just after the last of these
            self._released_ns, self._launcher_ns = time.monotonic_ns(), -_cpu_ns(pid)
        if window.is_last:
            self._launcher_ns += _cpu_ns(pid)

    def real_s(self, exited_ns: int) -> float:
        """Without the milliseconds that it takes to turn a fork of Python into the command."""
        launcher_ns = self._launcher_ns if 0 < self._launcher_ns < _MAX_LAUNCHER_NS else 0
        return (exited_ns - self._released_ns - launcher_ns) / 1e9

    @property
    def kernel_share(self) -> float:
        """As the kernel divides it: with no tick at all, the time is the user's."""
        return self._system_ns / (self._user_ns + self._system_ns or 1)

    def split_again(self, report: Report, learnt: Energy, command: list[str]) -> Report:
        """By the one idle figure that later runs will be given."""
        assert self._setup
        remarks = launch_notes(command, self._setup.root_pid, False, report)
        setup = pinned_setup(self._setup, learnt)
        return run_of(setup, self._windows, report.exit_code, remarks).report


def run(job: RunJob, cancel_fd: int) -> Outcome:
    read_fd, write_fd = os.pipe()
    watchdog = Watchdog(read_fd, cancel_fd, job.timeout_s)
    observer = _Observer(watchdog)
    adopt_orphans()
    with ExitStack() as cleanup:
        cleanup.callback(kill_descendants)
        recorder = None
        if job.recording:
            from jtrace.store.recording.writer import Recorder

            recorder = Recorder(job.recording, job.user, force=True)
            cleanup.callback(recorder.close)
        report = cleanup.enter_context(
            trace_command(
                job.command,
                {**job.environment, "PWD": job.cwd},
                job.settings,
                user=job.user,
                # Only a recording keeps phases, so only that is worth holding the program for.
                hold=bool(recorder),
                observe=observer,
                recorder=recorder,
                streams=partial(_surroundings, job, write_fd),
            )
        )
    if recorder and recorder.failure:
        raise recorder.failure
    watchdog.join()
    real_s = observer.real_s(watchdog.exited_ns) if watchdog.exited_ns else report.wall_s
    if learnt := learnt_idle(report):
        report = observer.split_again(report, learnt, job.command)
    return Outcome(
        report, real_s, observer.kernel_share, watchdog.output, watchdog.has_timed_out, learnt
    )
