"""The series in a report's history, with names for people."""

from typing import Literal, NamedTuple

from jtrace.model.history_rows import MACHINE, domain_series, gpu_series, meter_series
from jtrace.model.report import Report
from jtrace.model.text import printable

# As they are stacked: the target's stands on the axis, where it is easiest to read.
STACKED_PARTS = ("target", "others", "unattributed", "idle")

Kind = Literal["machine", "part", "domain", "gpu", "meter"]


class PowerSeries(NamedTuple):
    kind: Kind
    label: str
    """It is printable."""
    watts: list[float | None]
    """For each stretch."""
    is_estimated: bool


def power_series(report: Report) -> list[PowerSeries]:
    """Without those that were never read, and without `unattributed` where there is none."""
    named: list[tuple[Kind, str, str]] = [("machine", MACHINE, MACHINE)]
    named += (("part", part, part) for part in STACKED_PARTS)
    domains = report.energy.domains if report.energy else ()
    named += (("domain", domain_series(domain.name), domain.name) for domain in domains)
    named += (("gpu", gpu_series(row.gpu.uuid), row.gpu.label) for row in report.gpus)
    named += (("meter", meter_series(row.meter), row.meter.name) for row in report.meters)
    found = []
    for kind, key, label in named:
        watts = [stretch.watts.get(key) for stretch in report.history]
        if any(watts) if key == "unattributed" else any(each is not None for each in watts):
            is_estimated = report.is_estimated and kind in ("machine", "part")
            found.append(PowerSeries(kind, printable(label), watts, is_estimated))
    return found
