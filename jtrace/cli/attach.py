"""`jtrace attach`."""

import argparse
import sys
from contextlib import closing

from jtrace.cli import options
from jtrace.cli.output import ReportOutput, say
from jtrace.cli.zone_options import add_zone_options, with_zones
from jtrace.model.settings import MIN_INTERVAL_S
from jtrace.model.text import printable

SUMMARY = "trace a running process, a cgroup or the whole machine"
EXAMPLES = """\
examples:
  sudo jtrace attach --pid 4242
  sudo jtrace attach --cgroup /system.slice/postgresql.service --duration 60
  sudo jtrace attach --all --duration 10 --json machine.json

It reports at the end of the duration, at Ctrl-C or SIGTERM, or when the target ends."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--pid", type=options.positive_integer, help="a process and its descendants"
    )
    target.add_argument("--cgroup", metavar="PATH", help="a cgroup and those below it")
    target.add_argument("--all", action="store_true", help="everything, jtrace included")
    parser.add_argument(
        "--duration",
        metavar="SECONDS",
        type=options.seconds_between(MIN_INTERVAL_S, options.MAX_DURATION_S),
        help="stop after this long",
    )
    options.add_trace_options(parser)
    add_zone_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    from jtrace.cli.status_line import StatusLine
    from jtrace.model.rollup import Rollup
    from jtrace.target.protocol import Target
    from jtrace.target.running import RunningCgroup, RunningProcess
    from jtrace.tracer import Tracer
    from jtrace.workflows.signals import StopOnSignal

    settings = with_zones(options.settings_from(arguments), arguments)
    target = Target()
    if arguments.pid:
        target = RunningProcess(arguments.pid)
    elif arguments.cgroup is not None:
        target = RunningCgroup(arguments.cgroup)
    with (
        closing(target),
        closing(ReportOutput(arguments.json, options.user_from(arguments), sys.stdout)) as output,
        closing(StopOnSignal()) as signals,
        closing(Tracer(settings, target)) as tracer,
    ):
        rollup = Rollup(tracer.setup, list_sleepers=not arguments.all)
        for step in tracer.warm_up():
            rollup.add(step)
        until = f"for {arguments.duration:g} s" if arguments.duration else "until Ctrl-C"
        say(f"jtrace: tracing {printable(target.description)} {until}\n")
        with closing(StatusLine(tracer.setup)) as status:
            for step in tracer.steps(signals, arguments.duration):
                rollup.add(step)
                status.add(step)
        notes = ["The trace ended because the target did."] if target.has_ended() else []
        report = rollup.report(notes=notes)
        if report.zones:
            note = "Any zone that was open when the trace began is missing, also from the paths."
            report = report._replace(notes=(*report.notes, note))
        output.deliver(report, target.description)
    return 0
