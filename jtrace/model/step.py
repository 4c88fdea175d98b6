"""From windows to what the loop's clients get, for a live trace and a recorded one alike."""

from typing import TYPE_CHECKING, NamedTuple

from jtrace.model.attribute import Attribution, State, attribute
from jtrace.model.settings import Setup
from jtrace.model.window import Window

if TYPE_CHECKING:
    from jtrace.model.gpu_split import GpuState


class Step(NamedTuple):
    """One turn of the tracing loop."""

    window: Window
    attribution: Attribution
    ends_interval: bool = False


class Attributor:
    """Its states are immutable, so a shallow copy can carry on from the same point."""

    def __init__(self, setup: Setup, state: State | None = None) -> None:
        self._setup = setup
        self.state = state or State()
        self._gpu_state: GpuState | None = None

    def step(self, window: Window, *, ends_interval: bool = False) -> Step:
        attribution, self.state = attribute(self._setup, self.state, window)
        if self._setup.gpus:
            from jtrace.model import gpu_split  # on use: most machines have no GPU

            slices, self._gpu_state = gpu_split.split_gpus(
                self._setup, self._gpu_state or gpu_split.GpuState(), window, is_last=window.is_last
            )
            attribution = attribution._replace(gpu_slices=slices)
        return Step(window, attribution, ends_interval or window.is_last)
