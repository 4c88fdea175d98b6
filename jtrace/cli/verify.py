"""`jtrace verify`."""

import argparse
import sys
from typing import TYPE_CHECKING

from jtrace import __version__
from jtrace.cli import options
from jtrace.cli.output import say
from jtrace.model.report import Report
from jtrace.model.settings import Settings, SplitOptions
from jtrace.model.text import printable

if TYPE_CHECKING:
    from jtrace.workflows.verify import Check

SUMMARY = "check jtrace's joules on this machine, and print a table for a bug report"
EXAMPLES = """\
examples:
  sudo jtrace verify

Run it at a quiet time, and after `jtrace calibrate` to check that too."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--duration",
        metavar="SECONDS",
        type=options.seconds_between(0.5, 3600),
        default=5.0,
        help="the CPU time of each of three runs (default: 5)",
    )
    parser.add_argument("--calibration", metavar="FILE", help="as for `jtrace run`")
    options.add_sysfs_option(parser)


def _heading(report: Report) -> list[str]:
    host, energy = report.host, report.energy
    lines = [
        f"jtrace {__version__} on Linux {host.kernel}, {host.machine}",
        f"- {host.cpu_model or 'unnamed CPU'}; CPUs: {host.cpus}; packages: {host.packages}",
    ]
    if energy:
        counted = ", ".join(domain.name for domain in energy.domains if domain.counted)
        lines.append(f"- {energy.sensor}: {counted}; split by {energy.split_by['package']}")
    return [*lines, "", "| check | figure | reference | difference | remark |", "|---" * 5 + "|"]


def _row(check: "Check") -> str:
    cells = ["-"] * 3
    if check.value is not None and check.reference:
        cells = [f"{value:.2f} {check.unit}" for value in (check.value, check.reference)]
        cells.append(f"{check.value / check.reference - 1:+.1%}")
    return f"| {' | '.join((check.name, *cells, check.remark))} |"


def execute(arguments: argparse.Namespace) -> int:
    from jtrace.errors import JtraceError
    from jtrace.sensors.cpu_energy import open_cpu_sensor
    from jtrace.workflows.verify import verify

    sysfs, split = options.sysfs_from(arguments), SplitOptions(calibration=arguments.calibration)
    try:
        open_cpu_sensor(sysfs).close()
    except JtraceError as error:
        raise JtraceError(f"there is nothing to check: {error.cause}", error.remedy) from error
    say(f"jtrace: this takes about {3 * arguments.duration + 3:.0f} s\n")
    for result in verify(
        Settings(energy="measured", sysfs=sysfs, split=split, gpus=()), arguments.duration
    ):
        lines = _heading(result) if isinstance(result, Report) else [_row(result)]
        say("".join(f"{printable(line)}\n" for line in lines), sys.stdout)
    return 0
