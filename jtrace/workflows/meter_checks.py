"""What `doctor` says of meters, temperatures and CPU frequency: each is read, as in a trace."""

import os
from collections.abc import Iterator
from contextlib import closing

from jtrace.export import units
from jtrace.model.conditions import Conditions
from jtrace.model.meter_table import note_subject
from jtrace.model.meters import WALL_KINDS, MeterReadings, WallMeter
from jtrace.model.power_curve import PowerCurve
from jtrace.model.settings import Settings
from jtrace.sensors.condition_poller import INTERVAL_S
from jtrace.sensors.meter_set import MeterSet
from jtrace.target.user import invoking_user

Check = tuple[str, bool, str, str | None]
"""A name, whether it works, the detail and the remedy."""

_WAIT_S = 1.0
_WALL_WAIT_S = 6.0
_NOT_COUNTED = "not counted in the total"


def _meter_check(news: MeterReadings, notes: tuple[str, ...]) -> Check:
    meter, readings = news
    detail = f"{meter.scope}; resolution {units.seconds(meter.resolution_s)}; {_NOT_COUNTED}"
    name = meter.name
    subject = note_subject(meter)
    if any(reading.is_known for reading in readings):
        curve = PowerCurve(meter, 0)
        curve.extend(news)
        now = curve.tail(readings[-1].time_ns + 1)
        detail += f"; now {units.watts(now[0].last_w, 1, False)}" if now else ""
        return name, True, detail, None
    why = next((n.removeprefix(subject) for n in notes if n.startswith(subject)), "").rstrip(".")
    if meter.kind == "battery" and not why:
        return name, True, f"{detail}; {'not discharging' if readings else 'no step yet'}", None
    why, _, remedy = (why or "gave no reading in time, or stood still").partition("; ")
    is_wall = meter.kind in WALL_KINDS
    remedy = remedy or ("check the --meter-* options" if is_wall else "compare with `sensors`")
    return name, False, f"{detail}; it {why}", remedy


def check_meters(sysfs: str, wall_meter: WallMeter | None) -> Iterator[Check]:
    settings = Settings(sysfs=sysfs, wall_meter=wall_meter)
    with closing(MeterSet(settings, invoking_user(os.environ))) as meters:
        window = meters.survey(_WALL_WAIT_S if wall_meter else _WAIT_S)
    for news in window.meters:
        yield _meter_check(news, window.notes)
    conditions = Conditions()
    conditions.add(window)
    pace = f"resolution {units.seconds(INTERVAL_S)}; {_NOT_COUNTED}"
    for name, level in conditions.temperatures_c().items():
        detail = f"the hottest sensor of {name}; {pace}; now {level.mean:.0f} C"
        yield f"temperature {name}", True, detail, None
    if rate := conditions.cpu_frequency_hz():
        yield "frequency", True, f"all CPUs; {pace}; now {rate.mean / 1e9:.2f} GHz", None
