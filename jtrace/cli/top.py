"""`jtrace top`."""

import argparse
import os
from contextlib import closing, suppress
from itertools import chain, islice

from jtrace.cli import options
from jtrace.cli.output import OutputFile, say
from jtrace.errors import JtraceError, UsageError
from jtrace.model.settings import Settings

SUMMARY = "watch the processes and cgroups of the whole machine"
EXAMPLES = """\
examples:
  sudo jtrace top
  sudo jtrace top --json - --count 5 --interval 2

keys:
  Tab  processes or cgroups      < >    sort by the next column (or click a heading)
  I    reverse the order         E P M  sort by energy, CPU or memory
  q    quit"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_trace_options(parser, "show nothing, and write one JSON report a line")
    parser.add_argument(
        "--count",
        metavar="N",
        type=options.positive_integer,
        help="with --json, stop after N reports",
    )


def _stream_json(settings: Settings, output: OutputFile, count: int | None) -> None:
    from jtrace.export.json_report import render_json
    from jtrace.target.protocol import Target
    from jtrace.tracer import Tracer
    from jtrace.workflows.live import interval_reports
    from jtrace.workflows.signals import StopOnSignal

    with closing(StopOnSignal()) as signals, closing(Tracer(settings, Target())) as tracer:
        steps = chain(tracer.warm_up(), tracer.steps(signals))
        say(f"jtrace: tracing {Target.description}\n")
        with suppress(BrokenPipeError):  # as after `| head`
            for report in islice(interval_reports(tracer.setup, steps), count):
                output.write(render_json(report))


def _show(settings: Settings) -> int:
    from jtrace.target.protocol import Target
    from jtrace.tracer import Tracer
    from jtrace.workflows.live import LiveFeed

    with closing(Tracer(settings, Target())) as tracer, closing(LiveFeed(tracer)) as feed:
        from jtrace.tui.app import show_top

        return show_top(feed)


def execute(arguments: argparse.Namespace) -> int:
    settings = options.settings_from(arguments)
    if arguments.json is not None:
        with closing(OutputFile(arguments.json, options.user_from(arguments))) as output:
            _stream_json(settings, output, arguments.count)
        return 0
    if arguments.count:
        raise UsageError("--count applies to JSON reports only", "add --json FILE")
    if not all(map(os.isatty, (0, 1, 2))):
        raise JtraceError(
            "top needs a terminal", "for reports without one, use: jtrace top --json -"
        )
    return _show(settings)
