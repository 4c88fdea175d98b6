"""`jtrace calibrate`."""

import argparse
import os
import sys
from contextlib import closing, nullcontext, suppress

from jtrace.cli import options
from jtrace.cli.output import OutputFile, say
from jtrace.errors import JtraceError
from jtrace.model.calibration import Calibration
from jtrace.model.text import printable

SUMMARY = "measure this machine's idle power and a short load sweep"
EXAMPLES = """\
examples:
  sudo jtrace calibrate
  sudo jtrace calibrate -o host.json

Run it at a quiet time. It keeps every CPU busy for a few seconds. Later traces
on this hardware use the stored profile, and any takes one with --calibration."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="the profile (default: in ~/.local/state/jtrace)"
    )
    parser.add_argument(
        "--stage-seconds",
        metavar="SECONDS",
        type=options.seconds_between(0.2, 600),
        default=1.0,
        help="how long each load is measured, in each of two rounds (default: 1)",
    )
    options.add_root_option(parser)
    options.add_sysfs_option(parser)


def _summary(calibration: Calibration, path: str) -> str:
    domains = " + ".join(f"{name} {watts:.1f} W" for name, watts in calibration.idle_w.items())
    lines = [
        f"Idle: {sum(calibration.idle_w.values()):.1f} W = {domains}",
        "",
        "BUSY CPUS    POWER",
    ]
    lines += [f"{busy_cpus:>9.2f}  {watts:>5.1f} W" for busy_cpus, watts in calibration.sweep]
    lines.append("")
    if calibration.smt_weight:
        lines.append(f"Work beside a busy SMT sibling weighs {calibration.smt_weight}.")
    for kind, weight in calibration.core_weights.items():
        lines.append(f"Work on {kind or 'the largest'} cores weighs {weight}.")
    return "".join(f"{printable(line)}\n" for line in (*lines, f"The profile is in {path}."))


def execute(arguments: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    from jtrace.energy_setup import stored_profile_path
    from jtrace.sensors.cpu_energy import open_cpu_sensor
    from jtrace.store.calibration import render
    from jtrace.workflows.calibrate import calibrate
    from jtrace.workflows.signals import StopOnSignal

    sysfs, user = options.sysfs_from(arguments), options.user_from(arguments)
    try:
        open_cpu_sensor(sysfs).close()
    except JtraceError as error:
        remedy = f"{error.remedy}; for a VM, calibrate on its host"
        raise JtraceError(f"calibrating needs a sensor, and {error.cause}", remedy) from error
    path = arguments.output
    if path is None:
        path = stored_profile_path()
        with suppress(OSError), user.acting() if user else nullcontext():  # opening it will say why
            os.makedirs(os.path.dirname(path), exist_ok=True)

    console = Console(stderr=True)
    # It draws only between stages: drawing is work, and would be measured.
    bar = Progress(
        console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    )
    with closing(OutputFile(path, user)) as output, closing(StopOnSignal()) as signals:
        with bar:
            task = bar.add_task("", total=1)
            calibration = calibrate(
                sysfs,
                arguments.stage_seconds,
                signals,
                lambda name, done: bar.update(task, description=name, completed=done, refresh=True),
            )
        output.write(render(calibration))
        say(_summary(calibration, path), sys.stderr if output.is_stdout else sys.stdout)
    return 0
