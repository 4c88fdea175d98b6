"""The metrics of the sources "nvml" and "amdsmi". docs/python.md lists them."""

from collections.abc import Iterator

from jtrace.api.results import Basis, Metric
from jtrace.model.gpu_gauges import BOARD_UJ, TARGET_UJ, UNATTRIBUTED_UJ, USE, VRAM, gauge_name
from jtrace.model.gpu_table import is_share_known
from jtrace.model.gpus import Gpu
from jtrace.model.occurrences import Occurrence


def _energy(gpu: Gpu, occurrence: Occurrence) -> Iterator[Metric]:
    board_uj, target_uj, unattributed_uj = (
        occurrence.totals.get(gauge_name(kind, gpu.uuid))
        for kind in (BOARD_UJ, TARGET_UJ, UNATTRIBUTED_UJ)
    )
    if board_uj is None or target_uj is None or unattributed_uj is None or not gpu.is_counted:
        return
    yield Metric(f"gpu{gpu.number}_energy_board", board_uj / 1e6, "J", "apportioned")
    if is_share_known(target_uj, unattributed_uj, board_uj):
        yield Metric(f"gpu{gpu.number}_energy_target", target_uj / 1e6, "J", "apportioned")


def _levels(gpu: Gpu, occurrence: Occurrence) -> Iterator[Metric]:
    for kind, name, unit in ((VRAM, "vram", "B"), (USE, "use", "%")):
        gauge = gauge_name(kind, gpu.uuid)
        basis: Basis = "measured" if gauge in occurrence.levels else "estimated"
        if level := occurrence.levels.get(gauge) or occurrence.nearby_levels.get(gauge):
            for end, value in (("min", level.low), ("mean", level.mean), ("max", level.high)):
                value = round(value) if unit == "B" else value
                yield Metric(f"gpu{gpu.number}_{name}_{end}", value, unit, basis)


def gpu_metrics(source: str, occurrence: Occurrence) -> Iterator[Metric]:
    for gpu in occurrence.gpus:
        if (gpu.source == "nvml") == (source == "nvml"):
            yield from _energy(gpu, occurrence)
            yield from _levels(gpu, occurrence)
