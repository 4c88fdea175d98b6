"""The option that adds users' own BCC programs."""

import argparse

from jtrace.model.settings import Settings


def add_probe_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--probe",
        metavar="FILE.c",
        action="append",
        default=[],
        help="add the counters of a BCC program as columns; syscalls and runqueue come with jtrace",
    )


def with_probes(settings: Settings, arguments: argparse.Namespace) -> Settings:
    return settings._replace(probes=tuple(arguments.probe) or settings.probes)
