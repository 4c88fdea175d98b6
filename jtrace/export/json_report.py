"""The report as JSON. docs/reports.md describes each key."""

import json
import time
from itertools import chain
from typing import Any

from jtrace import __version__
from jtrace.export.gpu_report import gpu_to_dict
from jtrace.export.meter_json import meter_keys
from jtrace.model.history_rows import Stretch
from jtrace.model.report import Energy, HostRow, Metrics, Report, ZoneRow

SCHEMA = 1

Json = dict[str, object]


def _metrics(metrics: Metrics) -> Json:
    result = metrics._asdict()
    if not metrics.counter_coverage:
        del result["counter_coverage"]
    return result


def _zone(zone: ZoneRow) -> Json:
    return {
        "path": list(zone.path),
        "count": zone.spans,
        "wall_s": zone.wall_s,
        "self_wall_s": zone.self_wall_s,
        "self_cpu_s": zone.self_metrics.cpu_s,
        "self_energy_j": zone.self_metrics.energy_j,
        "self_counters": zone.self_metrics.counters,
        **zone.durations._asdict(),
        "bytes": zone.bytes,
        "bytes_per_s": zone.bytes_per_s,
        "site": zone.site,
        "unfinished": zone.unfinished,
        "recursions": zone.recursions,
        "overhead_s": zone.overhead_s,
        "distorted": zone.is_distorted,
        **_metrics(zone.metrics),
    }


def _energy(energy: Energy) -> Json:
    domains = [domain._asdict() for domain in energy.domains]
    result = energy._asdict() | {
        "domains": domains,
        "range_j": energy.range_j and list(energy.range_j),
        "idle_range_w": energy.idle_range_w and list(energy.idle_range_w),
        "split_by": dict(energy.split_by),
    }
    if energy.covered_s is None:
        del result["covered_s"]
    return result


def _stretch(stretch: Stretch) -> Json:
    result = stretch._asdict() | {"watts": dict(stretch.watts), "coverage": dict(stretch.coverage)}
    if not stretch.coverage:
        del result["coverage"]
    return result


def iso_time(unix_s: float) -> str:
    whole_s, milliseconds = divmod(round(unix_s * 1000), 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(whole_s))}.{milliseconds:03}Z"


def _add_carbon(result: dict[str, Any], energy: Energy) -> None:
    """Beside each figure of joules, and on the same basis."""
    result["energy"]["machine_co2e_g"] = energy.grams_co2e(energy.machine_j)
    tables = (result[table] for table in ("phases", "zones", "processes", "cgroups"))
    for row in chain([result["total"]], *tables, result.get("hosts", ())):
        row["co2e_g"] = energy.grams_co2e(row["energy_j"])
        row["gpu_co2e_g"] = energy.grams_co2e(row["gpu_energy_j"])


def _host(row: HostRow) -> Json:
    return {
        "name": row.host.name,
        "host": row.host._asdict(),
        "ranks": row.ranks,
        "started_at": iso_time(row.started_at_s),
        "wall_s": row.wall_s,
        "exit_code": row.exit_code,
        **_metrics(row.metrics),
        "energy": row.energy and _energy(row.energy),
        "gpu_board_j": row.gpu_board_j,
        "gpus": list(row.gpus),
        "meters": list(row.meters),
    }


def _add_job(result: dict[str, Any], report: Report) -> None:
    result["hosts"] = [_host(row) for row in report.hosts]
    result["imbalance"] = [row._asdict() for row in report.imbalance]
    for row, phase in zip(result["phases"], report.phases, strict=True):
        row["ranks"] = phase.ranks
    for row, process in zip(result["processes"], report.processes, strict=True):
        row["host"] = process.host


def to_dict(report: Report) -> Json:
    result = _to_dict(report)
    if report.hosts:
        _add_job(result, report)
    if report.energy and report.energy.carbon_g_per_kwh is not None:
        _add_carbon(result, report.energy)
    if report.sampling:
        from jtrace.export.stack_json import stack_keys  # on use: start-up has no time to spare

        result |= stack_keys(report)
    return result


def _to_dict(report: Report) -> Json:
    return {
        "schema": SCHEMA,
        "jtrace_version": __version__,
        "backend": report.backend,
        "host": report.host._asdict(),
        "started_at": iso_time(report.started_at_s),
        "wall_s": report.wall_s,
        "exit_code": report.exit_code,
        "total": _metrics(report.total),
        "phases": [
            {
                "name": phase.name,
                "count": phase.occurrences,
                "wall_s": phase.wall_s,
                "machine_energy_j": phase.machine_energy_j,
                "energy_below_resolution": report.is_below_resolution(phase),
                **_metrics(phase.metrics),
                "gpus": {uuid: figures._asdict() for uuid, figures in phase.gpus.items()},
            }
            for phase in report.phases
        ],
        "zones": [_zone(zone) for zone in report.zones],
        "marker_cost_s": report.marker_cost_s,
        "processes": [
            {
                "pid": process.pid,
                "name": process.name,
                "cgroup": process.cgroup,
                "exited": process.exited,
                "count": process.processes,
                **_metrics(process.metrics),
            }
            for process in report.processes
        ],
        "cgroups": [
            {
                "path": cgroup.path,
                "name": cgroup.name,
                "workload": cgroup.workload,
                **_metrics(cgroup.metrics),
                "net_rx_bytes": cgroup.net_rx_bytes,
                "net_tx_bytes": cgroup.net_tx_bytes,
            }
            for cgroup in report.cgroups
        ],
        "energy": report.energy and _energy(report.energy),
        "gpus": [gpu_to_dict(row) for row in report.gpus],
        **meter_keys(report),
        "history": [_stretch(stretch) for stretch in report.history],
        "lost": dict(report.lost),
        "notes": list(report.notes),
    }


def render_json(report: Report) -> str:
    """On one line, so that a stream of reports is JSON Lines."""
    return json.dumps(to_dict(report), allow_nan=False) + "\n"
