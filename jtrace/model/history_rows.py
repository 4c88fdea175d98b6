"""What a report says of one stretch of its time."""

from collections.abc import Mapping
from typing import NamedTuple

from jtrace.model.meters import Meter

MACHINE = "machine"
# They add up to MACHINE, and are in the order of a `Split`.
PARTS = ("idle", "target", "others", "unattributed")


class Stretch(NamedTuple):
    start_s: float
    end_s: float
    cpu_s: float
    """The target's."""
    watts: Mapping[str, float | None]
    """By series, the mean over the time that was read. None if none of it was."""
    coverage: Mapping[str, float] = {}
    """For each series that was read for only a part of the stretch, the share that was."""

    @property
    def cpus(self) -> float:
        """How many the target kept busy."""
        return self.cpu_s / (self.end_s - self.start_s)


def domain_series(name: str) -> str:
    return f"domain:{name}"


def gpu_series(uuid: str) -> str:
    return f"gpu:{uuid}"


def meter_series(meter: Meter) -> str:
    """A log may have the name of a live meter."""
    return f"{'log' if meter.kind == 'log' else 'meter'}:{meter.name}"
