"""`jtrace run`."""

import argparse
import os
import sys
from contextlib import closing

from jtrace.cli import options
from jtrace.cli.output import ReportOutput, say
from jtrace.cli.recording_options import (
    add_recording_options,
    add_tui_option,
    recorder_from,
    require_terminal,
    show_view,
)
from jtrace.cli.zone_options import add_zone_options, with_zones
from jtrace.errors import UsageError
from jtrace.model.settings import DEFAULT_TOKEN_PATTERN
from jtrace.model.text import decode_path

SUMMARY = "trace a command and its descendants"
EXAMPLES = """\
examples:
  sudo jtrace run -- ./app --its-own-flag
  sudo jtrace run --json report.json -e cycles,page-faults -- make -j8
  sudo jtrace run -o app.jtrace --tui -- ./app
  sudo jtrace run --tokens -- ./script
  sudo jtrace run --zone-func parse --zone-func libz:inflate -- ./app

The table goes to standard error. The exit code is the command's: 128 + N after
signal N, 126 or 127 if it cannot start, and 125 if jtrace itself fails."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] -- COMMAND..."
    options.add_trace_options(parser)
    add_recording_options(parser)
    add_tui_option(parser)
    add_zone_options(parser)
    parser.add_argument(
        "--no-hold",
        action="store_true",
        help="add nothing to the command's environment; its first markers may then be missed",
    )
    parser.add_argument(
        "--tokens",
        action="store_true",
        help="start a phase at each __NAME__ that the command prints",
    )
    parser.add_argument(
        "--token-pattern",
        metavar="REGEX",
        help="the same, for this pattern: the name is its first group, else the match",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _environment_as_given() -> dict[str, str]:
    """Python sets LC_CTYPE for itself in the C locale. The command must not inherit that."""
    environment = {name: value for name, value in os.environ.items() if name != "LC_CTYPE"}
    with open("/proc/self/environ", "rb") as file:
        for entry in file.read().split(b"\0"):
            if entry.startswith(b"LC_CTYPE="):
                environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment


def execute(arguments: argparse.Namespace) -> int:
    from jtrace.workflows.run import trace_command

    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise UsageError("no command was given", "name one, as in: jtrace run -- ./app")
    settings, user = (
        with_zones(options.settings_from(arguments), arguments),
        options.user_from(arguments),
    )
    environment, hold = _environment_as_given(), not arguments.no_hold
    pattern = arguments.token_pattern
    if pattern is None and arguments.tokens:
        pattern = DEFAULT_TOKEN_PATTERN
    if arguments.tui:
        require_terminal("--tui", "jtrace run --json FILE -- COMMAND")
    subject = decode_path(" ".join(command))
    with (
        recorder_from(arguments) as recorder,
        closing(ReportOutput(arguments.json, user, sys.stderr)) as output,
        trace_command(
            command,
            environment,
            settings,
            user=user,
            hold=hold,
            token_pattern=pattern,
            recorder=recorder,
            show=show_view if arguments.tui else None,
        ) as report,
    ):
        say("\n")
        output.deliver(report, subject)
    return report.exit_code or 0
