"""One run of one executable. It takes over its process, which must be a fresh one."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

from jtrace.errors import LaunchError
from jtrace.model.settings import Setup
from jtrace.model.step import Step
from jtrace.workflows.run import trace_command
from jtrace.workflows.suite.outcome import Outcome, RunJob
from jtrace.workflows.suite.watchdog import Watchdog, adopt_orphans, kill_descendants


@contextmanager
def _surroundings(job: RunJob, output_fd: int) -> Iterator[None]:
    """Those of the command, for the moment in which it is forked."""
    with ExitStack() as undo:
        undo.callback(os.close, output_fd)
        undo.callback(os.fchdir, os.open(".", os.O_PATH))
        try:
            with job.user.acting() if job.user else nullcontext():
                os.chdir(job.cwd)
        except OSError as error:
            cause = f"cannot enter {job.cwd!r} ({error.strerror})"
            raise LaunchError(cause, "give the invoking user access to it", 126) from error
        for stream in (1, 2) if job.keeps_stdout else (2,):
            undo.callback(os.dup2, os.dup(stream), stream)
            os.dup2(output_fd, stream)
        yield


def run(job: RunJob, cancel_fd: int) -> Outcome:
    read_fd, write_fd = os.pipe()
    watchdog = Watchdog(read_fd, cancel_fd, job.timeout_s)
    began_ns = ticked_user_ns = ticked_system_ns = 0

    def observe(setup: Setup, step: Step) -> None:
        nonlocal began_ns, ticked_user_ns, ticked_system_ns
        watchdog.start(setup.root_pid)
        for account in step.window.accounts:
            ticked_user_ns += account.usage.ticked_user_ns
            ticked_system_ns += account.usage.ticked_system_ns
        if step.window.warm_up:  # the command is let go just after the last of these
            began_ns = time.monotonic_ns()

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
                observe=observe,
                recorder=recorder,
                streams=partial(_surroundings, job, write_fd),
            )
        )
    if recorder and recorder.failure:
        raise recorder.failure
    watchdog.join()
    # As the kernel divides it: with no tick at all, the time is the user's.
    kernel_share = ticked_system_ns / (ticked_user_ns + ticked_system_ns or 1)
    # The trace begins sooner and ends later, by the time that its first and last readings take.
    real_s = (watchdog.exited_ns - began_ns) / 1e9 if watchdog.exited_ns else report.wall_s
    return Outcome(report, real_s, kernel_share, watchdog.output, watchdog.has_timed_out)
