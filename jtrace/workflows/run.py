"""Tracing a command from its exec to its exit."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib import import_module

from jtrace.kernel.signals import SignalFile
from jtrace.model.report import Report
from jtrace.model.settings import Settings, Setup
from jtrace.model.step import Step
from jtrace.target.handoff import handoff_notes
from jtrace.target.launch import LaunchedCommand
from jtrace.target.user import User
from jtrace.tracer import Tracer
from jtrace.workflows.signals import FORWARDED_SIGNALS, ForwardSignals

# Any sooner, imports would only take turns with the Python that leads up to the load.
_LOAD_BEGINS_S = 0.03


def _notes(command: Sequence[str], root_pid: int, report: Report) -> list[str]:
    notes = handoff_notes(command, (process.name for process in report.processes))
    if left := [p for p in report.processes if not p.exited and p.pid not in (None, root_pid)]:
        notes.append(
            f"{len(left)} of the command's descendants outlived it, and were counted only until it "
            f"exited. To follow one: sudo jtrace attach --pid {left[0].pid}"
        )
    return notes


def _import_what_reports_need() -> None:
    """Done while the kernel verifies the BPF programs, it adds nothing to the start-up time."""
    for name in ("model.rollup", "export.table", "export.json_report"):
        import_module(f"jtrace.{name}")


@contextmanager
def trace_command(
    command: Sequence[str],
    environment: Mapping[str, str],
    settings: Settings,
    *,
    user: User | None = None,
    hold: bool = True,
    token_pattern: str | None = None,
    observe: Callable[[Setup, Step], None] | None = None,
) -> Iterator[Report]:
    """Gives the report before the probes come off, which takes a moment."""
    with closing(SignalFile(FORWARDED_SIGNALS)) as signals:
        mask = signals.earlier_mask
        target = LaunchedCommand(
            command,
            environment,
            user=user,
            signal_mask=mask,
            hold=hold,
            hold_every_file=bool(settings.usdt_zones or settings.function_zones),
            token_pattern=token_pattern,
        )
        importing = threading.Timer(_LOAD_BEGINS_S, _import_what_reports_need)
        importing.start()
        with closing(target), closing(Tracer(settings, target)) as tracer:
            importing.join()
            from jtrace.model.rollup import Rollup

            rollup = Rollup(tracer.setup)
            for steps in (tracer.warm_up(), tracer.steps(ForwardSignals(signals, target))):
                for step in steps:
                    rollup.add(step)
                    if observe:
                        observe(tracer.setup, step)
            report = rollup.report(target.wait())
            yield report._replace(notes=(*_notes(command, target.pid, report), *report.notes))
