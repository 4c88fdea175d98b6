"""Options that name a wall meter."""

import argparse

from jtrace.workflows.config import Config, parse_config
from jtrace.workflows.meter_config import KINDS_BY_KEY

_OPTIONS = {
    "command": ("COMMAND", "a shell command that prints watts, once or line after line"),
    "serial": ("PORT", "a serial port on which a meter prints a line for each reading"),
    "url": ("URL", "an HTTP address that answers with JSON, as smart plugs have"),
    "field": ("FIELD", "where the watts are: a JSON path (a.0.power), a column number or a label"),
    "scale": ("FACTOR", "multiply each figure by this to get watts (default: 1)"),
    "interval": ("SECONDS", "time between requests, or runs of the command (default: 1)"),
    "baud": ("RATE", "of the serial port (default: 9600)"),
}


def add_meter_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a wall meter")
    for name, (metavar, text) in _OPTIONS.items():
        group.add_argument(f"--meter-{name}", metavar=metavar, help=text)


def with_meter_flags(config: Config, arguments: argparse.Namespace) -> Config:
    flags: Config = {}
    for name in _OPTIONS:
        if (value := getattr(arguments, f"meter_{name}", None)) is not None:
            flags |= parse_config({f"meter.{name}": value}, f"--meter-{name}")
    if flags.keys() & KINDS_BY_KEY.keys():
        config = {key: value for key, value in config.items() if key not in KINDS_BY_KEY}
    return config | flags
