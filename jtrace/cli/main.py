"""Choosing the command, and turning a failure into one line."""

import argparse
import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from jtrace import __version__
from jtrace.cli.output import check_printed, fill_closed_streams, say, terminal_columns
from jtrace.errors import JtraceError, LaunchError, UsageError
from jtrace.kernel import open_files
from jtrace.model.text import printable
from jtrace.target.inherited import ignored_signals

_COMMANDS = (
    "run",
    "attach",
    "top",
    "serve",
    "report",
    "compare",
    "suite",
    "probes",
    "calibrate",
    "verify",
    "doctor",
    "demo",
    "include-dir",
    "completion",
)
# Starting up makes many objects and no garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

_EXAMPLES = """\
examples:
  sudo jtrace run -- ./app       trace a command and its descendants
  sudo jtrace attach --pid 4242  trace a running process, until Ctrl-C
  sudo jtrace top                watch the whole machine
  sudo jtrace doctor             see what this machine can measure

`jtrace COMMAND --help` has each command's options."""


def _formatter(prog: str) -> argparse.HelpFormatter:
    """Left to find the width, argparse imports shutil, and with it every compressor."""
    return argparse.RawDescriptionHelpFormatter(prog, width=terminal_columns(sys.stdout, 80) - 2)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: object) -> None:
        # An abbreviation that works today would break when a later option shares its start.
        options |= {"formatter_class": _formatter, "allow_abbrev": False}
        super().__init__(**options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"see `{self.prog} --help`")

    def _print_message(self, message: str, file: object = None) -> None:
        """Unbuffered, so that a reader who has gone is no error at exit."""
        say(message, sys.stdout)


def _command(name: str) -> ModuleType:
    return import_module(f"jtrace.cli.{name.replace('-', '_')}")


def build_parser(wanted: str | None = None) -> argparse.ArgumentParser:
    """If `wanted` is a command, the others are not loaded."""
    parser = _Parser(
        prog="jtrace",
        description="Which process, container and phase used the joules and the cycles.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--version", action="version", version=f"jtrace {__version__}")
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)
    for name in [wanted] if wanted in _COMMANDS else _COMMANDS:
        module = _command(name)
        summary = module.SUMMARY
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(
            name, help=summary, description=description, epilog=module.EXAMPLES
        )
        module.add_arguments(command)
    return parser


def _fail(message: object, exit_code: int) -> int:
    say(f"jtrace: {printable(str(message))}\n")
    return exit_code


def _execute(words: Sequence[str]) -> int:
    """Returns the exit code, or -N if jtrace should die of signal N."""
    failure_code, interrupted_code = 1, 128 + signal.SIGINT
    try:
        arguments = build_parser(next(iter(words), None)).parse_args(words)
        if arguments.name == "run":
            failure_code = 125  # so that it is not taken for the command's own
            interrupted_code = -signal.SIGINT
        open_files.require_room(0)
        exit_code = int(_command(arguments.name).execute(arguments))
        check_printed()
        return exit_code
    except UsageError as error:
        return _fail(error, 2)
    except LaunchError as error:
        return _fail(error, error.exit_code)
    except JtraceError as error:
        return _fail(error, failure_code)
    except KeyboardInterrupt:
        return interrupted_code
    except BrokenPipeError:
        with suppress(OSError):  # else Python complains as it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return failure_code
    except OSError as error:
        if os.environ.get("JTRACE_DEBUG"):
            raise
        if error.errno == errno.EMFILE:
            return _fail(open_files.too_few(), failure_code)
        return _fail(
            f"{error}; `jtrace doctor` may say why, and JTRACE_DEBUG=1 shows where", failure_code
        )


def main(argv: Sequence[str] | None = None) -> int:
    fill_closed_streams()
    ignored_signals()  # takes the launcher's variable, which no child should see
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    exit_code = _execute(sys.argv[1:] if argv is None else argv)
    gc.freeze()  # spares the exit a last collection
    if exit_code == -signal.SIGINT:
        from jtrace.kernel.signals import raise_with_default_action  # on use: it brings in ctypes

        # A shell ends a loop at Ctrl-C only after such a death.
        raise_with_default_action(signal.SIGINT)
    return exit_code if exit_code >= 0 else 128 - exit_code


def main_after_launcher() -> int:
    """The script `_jtrace`, which launcher.c runs."""
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("jtrace")
    return main()
