"""What a GPU's reader offers, whoever made the GPU."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from jtrace.model.gpus import Gpu, GpuMethod, GpuReading, GpuUse


class Placement(NamedTuple):
    """What it takes to find a GPU by the names that CUDA gives it."""

    bus_id: str = ""
    model_id: int = 0
    instance_uuids: tuple[str, ...] = ()


class Device(Protocol):
    gpu: Gpu
    placement: Placement
    problems: dict[str, str]
    """A note for each kind of reading that has failed."""

    def read(self) -> GpuReading:
        """All but the users. Like `users`, it may be slow, or never return."""

    def users(self) -> tuple[GpuUse, ...] | None:
        """Since the last call; None if the driver does not say."""

    def suggest(self, pids: Iterable[int]) -> None:
        """Processes that have just run. Called from the loop, so it must not wait."""


def method_of(reading: GpuReading) -> GpuMethod | None:
    if reading.counter_uj is not None:
        return "counter"
    return None if reading.power_uw is None else "power"
