"""`jtrace report`."""

import argparse
import sys
from contextlib import closing

from jtrace.cli.options import MAX_DURATION_S, seconds_between
from jtrace.cli.output import OutputFile, terminal_columns
from jtrace.errors import UsageError
from jtrace.export.formats import FORMATS
from jtrace.model.text import decode_path
from jtrace.workflows.config import parse_config

SUMMARY = "show a JSON report, and join a wall meter's log to it"
EXAMPLES = """\
examples:
  jtrace report run.json
  jtrace report run.json --meter-log plug.csv
  jtrace report run.json --meter-log plug.csv --meter-timezone local --format json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="what --json wrote (- is standard input)")
    parser.add_argument(
        "--format", choices=("table", "json", *FORMATS), default="table", help="(default: table)"
    )
    log = parser.add_argument_group("a wall meter's log")
    log.add_argument("--meter-log", metavar="FILE", help="a CSV file of times and watts")
    log.add_argument("--meter-field", metavar="COLUMN", help="the watts, by name or number from 1")
    log.add_argument("--meter-time-field", metavar="COLUMN", help="the times, likewise")
    log.add_argument(
        "--meter-timezone",
        metavar="ZONE",
        help="for times that have none: UTC, local, UTC+02:00 or a name like Europe/Berlin",
    )
    log.add_argument("--meter-date-order", choices=("dmy", "mdy"), help="for dates like 01/02/2024")
    log.add_argument("--meter-decimal", choices=("point", "comma"), help="for numbers like 1.234")
    log.add_argument(
        "--meter-scale",
        metavar="FACTOR",
        help="multiply each figure by this to get watts (default: by the heading's unit, else 1)",
    )
    log.add_argument(
        "--meter-clock-offset",
        metavar="SECONDS",
        type=seconds_between(-MAX_DURATION_S, MAX_DURATION_S),
        help="add this to the log's times, if the meter's clock was wrong",
    )


def _check_log_options(arguments: argparse.Namespace) -> None:
    given = [key for key, value in vars(arguments).items() if value is not None]
    if arguments.meter_log is None and (stray := [k for k in given if k.startswith("meter_")]):
        raise UsageError(f"--{stray[0].replace('_', '-')} applies to a log", "add --meter-log FILE")


def execute(arguments: argparse.Namespace) -> int:
    import json

    from jtrace.export.table import render_table
    from jtrace.sensors.meter_log.cells import LogOptions
    from jtrace.workflows.stored_report import join_meter_log, open_report

    _check_log_options(arguments)
    scale = {} if arguments.meter_scale is None else {"meter.scale": arguments.meter_scale}
    options = LogOptions(
        field=arguments.meter_field,
        time_field=arguments.meter_time_field,
        timezone=arguments.meter_timezone,
        date_order=arguments.meter_date_order,
        decimal=arguments.meter_decimal,
        scale=parse_config(scale, "--meter-scale").get("meter.scale"),
        clock_offset_s=arguments.meter_clock_offset or 0.0,
    )
    stored = open_report(arguments.file)
    report = stored.report
    if arguments.meter_log is not None:
        report = join_meter_log(report, arguments.meter_log, options)
    if arguments.format == "json":
        text = json.dumps(stored.document_with(report)) + "\n"
    elif arguments.format in FORMATS:
        text = FORMATS[arguments.format].render(report, decode_path(arguments.file))
    else:
        text = render_table(report, decode_path(arguments.file), terminal_columns(sys.stdout))
    with closing(OutputFile("-", None)) as output:
        output.write(text)
    return 0
