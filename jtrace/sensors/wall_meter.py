"""The wall meter that the user named."""

from typing import TYPE_CHECKING

from jtrace.model.meters import WALL_SCOPE, Meter, WallMeter
from jtrace.sensors.sampling import Source, Track

if TYPE_CHECKING:
    from jtrace.sensors.meter_command import Identity


def open_wall_meter(wanted: WallMeter, user: "Identity | None") -> Source:
    # Not named after its command or address, which may hold credentials.
    track = Track(Meter("wall", wanted.kind, WALL_SCOPE, wanted.interval_s))
    if wanted.kind == "http":
        from jtrace.sensors.meter_http import HttpMeter

        return HttpMeter(wanted, track)
    if wanted.kind == "serial":
        from jtrace.sensors.meter_serial import SerialMeter

        return SerialMeter(wanted, track)
    from jtrace.sensors.meter_command import CommandMeter

    return CommandMeter(wanted, track, None if wanted.use_root else user)
