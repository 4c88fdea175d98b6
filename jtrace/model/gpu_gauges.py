"""GPUs' figures as levels and running totals, for the occurrences of phases."""

from collections.abc import Mapping

from jtrace.model.series import Series
from jtrace.model.step import Step

BOARD_UJ = "gpu_board_uj"
TARGET_UJ = "gpu_target_uj"
UNATTRIBUTED_UJ = "gpu_unattributed_uj"
VRAM = "gpu_vram"
USE = "gpu_use"


def gauge_name(kind: str, uuid: str) -> str:
    return f"{kind}:{uuid}"


def add_gpu_gauges(step: Step, levels: Mapping[str, Series], totals: Mapping[str, Series]) -> None:
    """Both mappings make a series on first use."""
    for reading in step.window.gpu_readings:
        for kind, value in ((VRAM, reading.vram_bytes), (USE, reading.use_percent)):
            if value is not None:
                levels[gauge_name(kind, reading.uuid)].add(reading.time_ns, value)
    for piece in step.attribution.gpu_slices:
        for kind, energy_uj in (
            (BOARD_UJ, piece.board_uj),
            (TARGET_UJ, piece.target_uj),
            (UNATTRIBUTED_UJ, piece.unattributed_uj),
        ):
            series = totals[gauge_name(kind, piece.uuid)]
            if not series.times_ns:
                series.add(piece.begin_ns, 0)
            series.add_growth(piece.end_ns, None if piece.board_uj is None else energy_uj)
