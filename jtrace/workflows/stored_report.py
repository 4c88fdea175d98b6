"""Opening a JSON report, and joining a wall meter's log to it."""

import os
from datetime import UTC, datetime, timedelta

from jtrace.errors import JtraceError
from jtrace.export.json_reader import StoredReport, read_report
from jtrace.model.meter_join import with_meter_log
from jtrace.model.report import Report
from jtrace.model.text import decode_path
from jtrace.sensors.meter_log.cells import LogOptions
from jtrace.sensors.meter_log.reader import MAX_LOG_BYTES, read_meter_log

MAX_REPORT_BYTES = 64 * 2**20


def read_file(path: str, max_bytes: int, remedy_if_large: str) -> bytes:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise JtraceError(
            f"cannot read {path!r} ({error.strerror})", "check the path and its permissions"
        ) from error
    if len(data) > max_bytes:
        raise JtraceError(f"{path!r} is larger than {max_bytes >> 20} MiB", remedy_if_large)
    return data


def open_report(path: str) -> StoredReport:
    return read_report(read_file(path, MAX_REPORT_BYTES, "give a single JSON report"), path)


def _period(begin_ns: int, end_ns: int) -> str:
    def moment(time_ns: int) -> str:
        try:
            return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=time_ns // 10**9):%F %T}"
        except OverflowError:
            return "?"

    return f"{moment(begin_ns)} to {moment(end_ns)} UTC"


def join_meter_log(report: Report, path: str, options: LogOptions) -> Report:
    data = read_file(path, MAX_LOG_BYTES, "keep only the rows around the trace")
    begin_ns = round(report.started_at_s * 1e9)
    end_ns = begin_ns + round(report.elapsed_s * 1e9)
    try:
        readings = read_meter_log(data, options, range(begin_ns, end_ns))
    except JtraceError as error:
        raise type(error)(f"in the log {path!r}, {error.cause}", error.remedy) from error
    if joined := with_meter_log(report, decode_path(os.path.basename(path)), readings):
        return joined
    raise JtraceError(
        f"the log {path!r} ({_period(readings[0].time_ns, readings[-1].time_ns)}) has no readings "
        f"that overlap the trace ({_period(begin_ns, end_ns)})",
        "check --meter-timezone, or correct the meter's clock with --meter-clock-offset SECONDS",
    )
