"""What the tracing loop needs from a sensor."""

from collections.abc import Mapping
from typing import Protocol

from jtrace.model.settings import Domain
from jtrace.model.window import EnergyReading


class EnergySensor(Protocol):
    name: str
    tick_s: float
    """About how often its counters move."""

    @property
    def domains(self) -> tuple[Domain, ...]: ...

    @property
    def longest_interval_s(self) -> float:
        """Reading less often than this could miss a wrap."""

    def read(self, now_ns: int) -> tuple[EnergyReading, ...]:
        """What each domain drew since the last call. The first call only takes a baseline."""

    def close(self) -> None: ...


class GaugeSensor(Protocol):
    def read(self) -> Mapping[str, int | float]:
        """By the names in model/gauges.py, less those that are unknown just now. May be slow."""
