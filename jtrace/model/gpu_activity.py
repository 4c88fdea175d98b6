"""The GPUs' use and power over a trace, to be cut into slices afterwards."""

from collections.abc import Sequence
from typing import NamedTuple

from jtrace.model.gpus import Gpu
from jtrace.model.series import Series
from jtrace.model.step import Step


class GpuInterval(NamedTuple):
    """A figure for each GPU."""

    uses: list[float | None]
    watts: list[float | None]


class GpuActivity:
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self.gpus = gpus
        self._energy_uj = {gpu.uuid: Series() for gpu in gpus}
        self._use = {gpu.uuid: Series() for gpu in gpus}
        # Its values are of no interest.
        self.edges = Series()

    @property
    def series(self) -> list[Series]:
        return [self.edges, *self._energy_uj.values(), *self._use.values()]

    def add(self, step: Step) -> None:
        if not self.gpus:
            return
        if step.window.warm_up:
            self.edges = Series()
        self.edges.add(step.window.end_ns, 0)
        for reading in step.window.gpu_readings:
            if reading.use_percent is not None:
                self._use[reading.uuid].add(reading.time_ns, reading.use_percent / 100)
        for piece in step.attribution.gpu_slices:
            energy_uj = self._energy_uj[piece.uuid]
            if not energy_uj.times_ns:
                energy_uj.add(piece.begin_ns, 0)
            energy_uj.add_growth(piece.end_ns, piece.board_uj)

    def between(self, begin_ns: int, end_ns: int) -> GpuInterval:
        interval = GpuInterval([], [])
        for gpu in self.gpus:
            energy_uj, use = self._energy_uj[gpu.uuid].growth(begin_ns, end_ns), self._use[gpu.uuid]
            is_known = energy_uj is not None and gpu.is_counted
            interval.watts.append(
                (energy_uj or 0) * 1000 / (end_ns - begin_ns) if is_known else None
            )
            # Where a GPU that tells its energy did not, it told nothing else either.
            was_read = use.times_ns and (is_known or not gpu.is_counted)
            interval.uses.append(use.value_at((begin_ns + end_ns) // 2) if was_read else None)
        return interval
