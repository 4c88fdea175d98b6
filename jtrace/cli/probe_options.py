"""The option that adds users' own BCC programs."""

import argparse

from jtrace.model.settings import Settings


def add_probe_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--probe", metavar="FILE.c", action="append", default=[])


def with_probes(settings: Settings, arguments: argparse.Namespace) -> Settings:
    return settings._replace(probes=tuple(arguments.probe))
