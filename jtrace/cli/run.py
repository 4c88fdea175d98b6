"""`jtrace run`."""

import argparse
import sys
from contextlib import closing

from jtrace.cli import options
from jtrace.cli.backend_line import say_backend, with_backend_said
from jtrace.cli.launch_options import (
    add_launch_options,
    add_repeat_options,
    token_pattern_from,
)
from jtrace.cli.output import ReportOutput, say
from jtrace.cli.recording_options import add_recording_options, recorder_from
from jtrace.cli.view_options import add_tui_option, require_terminal, show_view
from jtrace.cli.zone_options import add_zone_options, with_zones
from jtrace.errors import UsageError
from jtrace.model.text import decode_path
from jtrace.target.inherited import initial_environment

SUMMARY = "trace a command and its descendants"
EXAMPLES = """\
examples:
  sudo jtrace run -- ./app --its-own-flag
  sudo jtrace run --json report.json -e cycles,page-faults -- make -j8
  sudo jtrace run -o app.jtrace --tui -- ./app
  sudo jtrace run --repeat 10 --warmup 1 -- ./app
  sudo jtrace run --tokens -- ./script
  sudo jtrace run --zone-func parse --zone-func libz:inflate -- ./app

The table goes to standard error. jtrace ends as the command did: with its exit
code, or by the same signal. The exit code is 126 or 127 if the command cannot
start, and 125 if jtrace itself fails."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND..."
    options.add_trace_options(parser)
    add_recording_options(parser)
    add_tui_option(parser)
    add_zone_options(parser)
    add_launch_options(parser)
    add_repeat_options(parser, "run it N times, and give the mean, spread and interval", warmups=0)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def execute(arguments: argparse.Namespace) -> int:
    from jtrace.target.signal_relay import CommandSignals
    from jtrace.workflows.run import trace_command

    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise UsageError("no command was given", "name one, as in: jtrace run -- ./app")
    settings, user = (
        with_zones(options.settings_from(arguments), arguments),
        options.user_from(arguments),
    )
    if arguments.repeat or arguments.warmup:
        from jtrace.cli.repeat import execute_repeats

        return execute_repeats(arguments, command, with_backend_said(settings))
    if arguments.tui:
        require_terminal("--tui", "jtrace run --json FILE -- COMMAND")
    subject = decode_path(" ".join(command))
    with (
        recorder_from(arguments) as recorder,
        closing(ReportOutput(arguments.json, user, sys.stderr)) as output,
        closing(CommandSignals(job_control=not arguments.tui)) as signals,
        trace_command(
            command,
            initial_environment(),
            settings,
            user=user,
            hold=not arguments.no_hold,
            token_pattern=token_pattern_from(arguments),
            on_ready=lambda setup: say_backend(setup.notes),
            recorder=recorder,
            show=show_view if arguments.tui else None,
            signals=signals,
        ) as report,
    ):
        say("\n")
        output.deliver(report, subject)
    return -signals.fatal if signals.fatal else report.exit_code or 0
