"""Records of meters: sensors whose joules stand beside the CPUs', and never enter their sum."""

from collections.abc import Mapping
from typing import NamedTuple

WALL_KINDS = ("command", "serial", "http", "log")
WALL_SCOPE = "all that is plugged into the meter"
# No one machine draws this, and firmware gives such figures for "unknown".
MAX_WATTS = 100_000


class WallMeter(NamedTuple):
    """What the user named. `address` may hold credentials, so it must never be shown or stored."""

    kind: str
    address: str
    field: str | None = None
    scale: float = 1.0
    interval_s: float = 1.0
    baud: int = 9600
    use_root: bool = False

    def __repr__(self) -> str:
        return f"WallMeter({self.kind!r})"


class Meter(NamedTuple):
    name: str
    kind: str
    scope: str
    resolution_s: float
    """The usual time between fresh readings, as far as it is known so far."""


class MeterReading(NamedTuple):
    """Power, or a running total of energy. With neither, the meter had no figure just then."""

    time_ns: int
    power_uw: int | None = None
    total_uj: int | None = None

    @property
    def is_known(self) -> bool:
        return self.power_uw is not None or self.total_uj is not None


class MeterReadings(NamedTuple):
    meter: Meter
    readings: tuple[MeterReading, ...]
    """Oldest first. The last two of earlier windows come again, so a report can begin anywhere."""


class Slot(NamedTuple):
    """A stretch of a trace, and each phase's wall time within it."""

    begin_ns: int
    end_ns: int
    wall_ns: Mapping[str, int]


class Drawn(NamedTuple):
    joules: float | None
    mean_w: float | None
    """Over the time that was covered."""
    coverage: float
    below_resolution: bool


class MeterRow(NamedTuple):
    meter: Meter
    total: Drawn
    phases: Mapping[str, Drawn]
