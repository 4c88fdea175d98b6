"""Tracing a command from its exec to its exit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from jtrace.collect.bpf.plan import LedgerPlan
from jtrace.collect.choice import with_fallback
from jtrace.model.settings import Settings, Setup
from jtrace.model.text import decode_path
from jtrace.target.handoff import handoff_notes
from jtrace.target.launch import LaunchedCommand
from jtrace.target.signal_relay import CommandSignals, SignalRelay
from jtrace.target.user import User

if TYPE_CHECKING:
    from jtrace.model.report import Report
    from jtrace.model.step import Step
    from jtrace.model.watch.feed import Feed
    from jtrace.store.recording.writer import Recorder
    from jtrace.tracer import Tracer


def launch_notes(command: Sequence[str], pid: int, has_tokens: bool, report: "Report") -> list[str]:
    notes = handoff_notes(command, (process.name for process in report.processes))
    if has_tokens and len(report.phases) == 1:
        notes.insert(0, "No token was seen. They are looked for on standard output only.")
    if left := [p for p in report.processes if not p.exited and p.pid not in (None, pid)]:
        notes.append(
            f"{len(left)} of the command's descendants outlived it, and were counted only until it "
            f"exited. To follow one: sudo jtrace attach --pid {left[0].pid}"
        )
    return notes


def _import_what_reports_need() -> None:
    """Done while the kernel verifies the BPF programs, it adds nothing to the start-up time."""
    for name in ("workflows.trace", "export.table", "export.json_report"):
        import_module(f"jtrace.{name}")


def _open_tracer(settings: Settings, target: LaunchedCommand, cleanup: ExitStack) -> "Tracer":
    plan = None
    if settings.backend == "bpf":
        plan = cleanup.enter_context(closing(LedgerPlan(settings, target.scope)))
    _import_what_reports_need()
    from jtrace.tracer import Tracer

    return cleanup.enter_context(closing(Tracer(settings, target, plan=plan)))


@contextmanager
def trace_command(
    command: Sequence[str],
    environment: Mapping[str, str],
    settings: Settings,
    *,
    user: User | None = None,
    hold: bool = True,
    token_pattern: str | None = None,
    flushes_tokens: bool = True,
    on_ready: Callable[[Setup], None] | None = None,
    observe: "Callable[[Setup, Step], None] | None" = None,
    subject: str | None = None,
    recorder: "Recorder | None" = None,
    show: "Callable[[Feed], None] | None" = None,
    signals: CommandSignals | None = None,
    streams: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Iterator["Report"]:
    """Gives the report before the probes come off, which takes a moment.

    Traces in a row must share their `signals`, which stay blocked from the first one on. The
    command inherits the standard streams as they are inside `streams`. With `flushes_tokens`, its
    output is made line-buffered. `on_ready` is called before it begins.
    """
    with ExitStack() as cleanup:
        signals = signals or cleanup.enter_context(closing(CommandSignals(job_control=False)))
        spool = None
        if show:
            from jtrace.workflows.spool import Spool

            spool = cleanup.enter_context(closing(Spool()))

        def start(settings: Settings) -> "tuple[LaunchedCommand, SignalRelay, Tracer]":
            """Undoes its work if it fails, as another back end may then be tried."""
            with ExitStack() as attempt:
                with spool.in_place_of_terminal() if spool else streams():
                    target = LaunchedCommand(
                        command,
                        environment,
                        user=user,
                        signal_mask=signals.earlier_mask,
                        hold=hold,
                        hold_every_file=bool(settings.usdt_zones or settings.function_zones),
                        has_bpf=settings.backend == "bpf",
                        token_pattern=token_pattern,
                        flushes_tokens=flushes_tokens,
                    )
                attempt.callback(target.close)
                relay = attempt.enter_context(closing(SignalRelay(signals, target, command)))
                tracer = _open_tracer(settings, target, attempt)
                cleanup.push(attempt.pop_all())
            return target, relay, tracer

        target, relay, tracer = with_fallback(settings, start)
        relay.start()
        if on_ready:
            on_ready(tracer.setup)
        from jtrace.workflows.trace import Trace

        trace = Trace(tracer, subject or decode_path(" ".join(command)), recorder)
        if show and spool:
            from jtrace.workflows.live import LiveFeed

            feed = LiveFeed(trace, relay, user)
            relay.on_termination = feed.stop  # the view ends, even if the command goes on
            feed.watch(show, carry_on=spool.show_until_end_of)
            spool.show_new()
        else:
            for steps in (trace.warm_up(), trace.steps(relay)):
                for step in steps:
                    if observe:
                        observe(tracer.setup, step)
        remark = partial(launch_notes, command, target.pid, target.tokens is not None)
        relay.close()  # before the command's PID is free for another
        exit_code, signals.fatal = target.wait(), target.fatal_signal
        report = trace.finish(exit_code, remark)
        target.wait_for_output()
        yield report
