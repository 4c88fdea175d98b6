"""The options of the commands that start a program, once or many times."""

import argparse
from collections.abc import Callable

from jtrace.model.settings import DEFAULT_TOKEN_PATTERN

_MAX_REPEATS = 1000


def add_launch_options(parser: argparse.ArgumentParser) -> None:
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


def _runs_from(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= _MAX_REPEATS):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {_MAX_REPEATS:,}"
            )
        return int(text)

    return parse


def add_repeat_options(parser: argparse.ArgumentParser, repeat_help: str, warmups: int) -> None:
    parser.add_argument("--repeat", metavar="N", type=_runs_from(1), help=repeat_help)
    parser.add_argument(
        "--warmup",
        metavar="K",
        type=_runs_from(0),
        help=f"runs to make first, which do not count (default: {warmups})",
    )


def token_pattern_from(arguments: argparse.Namespace) -> str | None:
    pattern: str | None = arguments.token_pattern
    return DEFAULT_TOKEN_PATTERN if pattern is None and arguments.tokens else pattern
