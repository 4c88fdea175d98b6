"""Options that the tracing commands share."""

import argparse
import math
import os
from collections.abc import Callable

from jtrace.errors import UsageError
from jtrace.kernel.event_names import parse_event, split_event_list
from jtrace.model.settings import MAX_INTERVAL_S, MIN_INTERVAL_S, Settings
from jtrace.target.user import User, invoking_user

MAX_DURATION_S = 1e9


def seconds_between(low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a number of seconds from {low:g} to {high:,.0f}"
            )
        return value

    return parse


def positive_integer(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 10 and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {2**31 - 1}")
    return int(text)


def add_sysfs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sysfs", metavar="DIR", help="look for sensors here (default: $JTRACE_SYSFS, else /sys)"
    )


def add_output_options(parser: argparse.ArgumentParser, json_help: str) -> None:
    parser.add_argument("--json", metavar="FILE", help=f"{json_help} (- is standard output)")
    parser.add_argument(
        "--use-root",
        action="store_true",
        help="under sudo, stay root: by default, commands and files are the invoking user's",
    )


def add_trace_options(
    parser: argparse.ArgumentParser, json_help: str = "also write the report as JSON"
) -> None:
    add_output_options(parser, json_help)
    parser.add_argument(
        "-e",
        "--event",
        metavar="EVENT,...",
        action="append",
        help="perf events to count (default: cycles, instructions, cache-misses and branch-misses, "
        "where the machine has them; '' for none)",
    )
    parser.add_argument(
        "--energy",
        choices=("auto", "measured", "off"),
        default="auto",
        help="auto estimates where there is no sensor; measured refuses to (default: auto)",
    )
    parser.add_argument(
        "--interval",
        metavar="SECONDS",
        type=seconds_between(MIN_INTERVAL_S, MAX_INTERVAL_S),
        default=1.0,
        help="time between readings (default: 1)",
    )
    parser.add_argument(
        "--backend", choices=("auto", "bpf"), default="auto", help="how work is counted"
    )
    add_sysfs_option(parser)


def sysfs_from(arguments: argparse.Namespace) -> str:
    sysfs: str = arguments.sysfs or os.environ.get("JTRACE_SYSFS") or "/sys"
    if not os.path.isdir(sysfs):
        raise UsageError(
            f"the sysfs root {sysfs!r} is not a folder",
            "point --sysfs or JTRACE_SYSFS at a mounted /sys",
        )
    return os.path.abspath(sysfs)


def settings_from(arguments: argparse.Namespace) -> Settings:
    events = None
    if arguments.event is not None:
        events = tuple(
            parse_event(name).name for text in arguments.event for name in split_event_list(text)
        )
    return Settings(events, arguments.interval, arguments.energy, sysfs_from(arguments))


def user_from(arguments: argparse.Namespace) -> User | None:
    return None if arguments.use_root else invoking_user(os.environ)
