"""The options that say how energy is shared out."""

import argparse

from jtrace.workflows.config import Config, parse_config

SPLIT_KEYS = ("idle", "idle_watts", "calibration", "carbon")
_OPTION_NAMES = {"idle_watts": "idle_w", "carbon": "carbon_g_per_kwh"}


def add_split_options(parser: argparse.ArgumentParser) -> None:
    split = parser.add_argument_group("sharing energy out")
    split.add_argument(
        "--idle",
        choices=("separate", "share"),
        help="share spreads idle energy over the work that ran (default: separate)",
    )
    split.add_argument(
        "--idle-watts", metavar="W", help="the idle power of all CPU packages and DRAM together"
    )
    split.add_argument(
        "--calibration",
        metavar="FILE",
        help="a profile from `jtrace calibrate` (default: the stored one, if it fits; '' for none)",
    )
    split.add_argument(
        "--carbon", metavar="G_PER_KWH", help="add grams of CO2e, at this figure for your grid"
    )


def split_flags(arguments: argparse.Namespace) -> Config:
    config: Config = {}
    for key in SPLIT_KEYS:
        if (value := getattr(arguments, key)) is not None:
            config |= parse_config({key: value}, f"--{key.replace('_', '-')}")
    return config


def split_changes(arguments: argparse.Namespace) -> Config:
    """What was given, by the names of `SplitOptions`."""
    return {_OPTION_NAMES.get(key, key): value for key, value in split_flags(arguments).items()}
