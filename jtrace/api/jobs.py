"""What the worker does for its client."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from jtrace.api.client_link import MAX_UNREAD_PHASES, ClientGoneError, ClientLink
from jtrace.api.messages import ActivityJob, Begun, CommandJob, Failed, Finished, Ready, SessionJob
from jtrace.collect.choice import with_fallback
from jtrace.errors import JtraceError
from jtrace.model.activity_log import ActivityLog
from jtrace.model.occurrences import OccurrenceLog
from jtrace.model.report import Report
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Settings, Setup
from jtrace.model.step import Step
from jtrace.model.text import decode_path
from jtrace.target.protocol import Target
from jtrace.target.running import RunningCgroup, RunningProcess
from jtrace.target.user import invoking_user
from jtrace.tracer import Tracer
from jtrace.workflows.run import trace_command
from jtrace.workflows.suite.outcome import RunJob

# The kernel's table of CPU times needs this long to move on every CPU.
_SHORTEST_ACTIVITY_S = 0.03


class _ClientInterrupt:
    def __init__(self, link: ClientLink, tracer: Tracer, not_before: float) -> None:
        self._link = link
        self._tracer = tracer
        self._not_before = not_before

    def fileno(self) -> int:
        return self._link.fileno()

    def should_stop(self) -> bool:
        if self._link.receive():
            self._tracer.hurry()
            return False
        if (rest_s := self._not_before - time.monotonic()) > 0:
            time.sleep(rest_s)
        return True


def _steps(
    link: ClientLink, tracer: Tracer, target: Target, shortest_s: float = 0
) -> Iterator[Step]:
    """Counting begins only when the client, too, has done all its preparing."""
    yield from tracer.warm_up()
    link.send(
        Ready(tracer.setup, target.description, target.channel.address if target.channel else None)
    )
    if not link.receive():
        raise ClientGoneError
    step = tracer.restart()
    link.send(Begun())
    yield step
    yield from tracer.steps(_ClientInterrupt(link, tracer, time.monotonic() + shortest_s))


def _finish(link: ClientLink, phases: OccurrenceLog, report: Report) -> None:
    link.send_phases(phases.finish())
    if link.dropped_phases:
        note = (
            f"Over {MAX_UNREAD_PHASES:,} phases were waiting to be taken, so later ones were left "
            "out of the list. This report has them all. Take phases while the session runs."
        )
        lost = {**report.lost, "unread_phases": link.dropped_phases}
        report = report._replace(lost=lost, notes=(*report.notes, note))
    link.send(Finished(report))


def _run_command(link: ClientLink, job: CommandJob) -> None:
    phases: OccurrenceLog | None = None

    def observe(setup: Setup, step: Step) -> None:
        nonlocal phases
        if phases is None:
            phases = OccurrenceLog(setup, hold_initial=True)
            link.send(Ready(setup, decode_path(" ".join(job.command))))
        link.send_phases(phases.add(step))

    with trace_command(
        job.command,
        job.environment,
        job.settings,
        user=None if job.use_root else invoking_user(job.environment),
        hold=job.hold,
        token_pattern=job.token_pattern,
        flushes_tokens=job.flushes_tokens,
        observe=observe,
    ) as report:
        assert phases is not None
        _finish(link, phases, report)


def _run_session(link: ClientLink, job: SessionJob) -> None:
    target = RunningProcess(job.pid) if job.pid else RunningCgroup(job.cgroup or "")

    def start(settings: Settings) -> Tracer:
        if job.is_own_process and settings.backend == "perf":
            target.open_channel()
        return Tracer(settings, target, target_waits=job.is_own_process)

    with closing(target), closing(with_fallback(job.settings, start)) as tracer:
        rollup = Rollup(tracer.setup, list_sleepers=True)
        phases = OccurrenceLog(tracer.setup)
        for step in _steps(link, tracer, target):
            rollup.add(step)
            link.send_phases(phases.add(step))
            if phases.is_settling:
                tracer.hurry()
        notes = ["The trace ended because the target did."] if target.has_ended() else []
        _finish(link, phases, rollup.report(notes=notes))


def _run_activity(link: ClientLink, job: ActivityJob) -> None:
    with closing(Tracer(job.settings, machine := Target())) as tracer:
        log = ActivityLog(tracer.setup)
        for step in _steps(link, tracer, machine, _SHORTEST_ACTIVITY_S):
            log.add(step)
        log.end_at(step.window.end_ns)
        link.send(log)


def _run_for_suite(link: ClientLink, job: RunJob) -> None:
    from jtrace.workflows.suite.traced_run import run

    try:
        link.send(run(job, link.fileno()))
    except JtraceError as error:
        link.send(error)  # as it is: the client may be the command line


def _run(link: ClientLink) -> None:
    job = link.receive_job()
    if isinstance(job, CommandJob):
        _run_command(link, job)
    elif isinstance(job, SessionJob):
        _run_session(link, job)
    elif isinstance(job, ActivityJob):
        _run_activity(link, job)
    elif isinstance(job, RunJob):
        _run_for_suite(link, job)


def serve(socket_fd: int, client_pidfd: int) -> None:
    with closing(ClientLink(socket_fd, client_pidfd)) as link:
        try:
            with suppress(ClientGoneError):
                _run(link)
        except JtraceError as error:
            link.send(Failed.of(error))
        except Exception as error:
            remedy = "`jtrace doctor` may say why, and JTRACE_DEBUG=1 shows where"
            link.send(Failed(f"the tracer failed ({type(error).__name__}: {error})", remedy))
            if os.environ.get("JTRACE_DEBUG"):
                raise
    os._exit(0)  # the client is waiting, and there is nothing left to tidy
