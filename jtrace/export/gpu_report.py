"""What a report says of GPUs, as JSON and for a terminal."""

from collections.abc import Sequence

from jtrace.export import units
from jtrace.export.cells import grid, shorten
from jtrace.model.gpus import GpuRow, PhaseGpu
from jtrace.model.report import PhaseRow

MARKS = {"*": "below the sensor's resolution", "+": "shared", "?": "perhaps shared"}
METHODS = {"counter": "energy counter", "power": "power", "mixed": "energy counter and power"}
_MAX_NAME_COLUMNS = 40
_MAX_PHASES = 40


def gpu_to_dict(row: GpuRow) -> dict[str, object]:
    gpu, figures = row.gpu, row._asdict()
    del figures["gpu"]
    return {
        "uuid": gpu.uuid,
        "index": gpu.number,
        "name": gpu.name,
        "source": gpu.source,
        "counted": gpu.is_counted,
        **figures,
        "total_vram_bytes": gpu.vram_total_bytes,
    }


def _joules(value: float | None) -> str:
    return units.joules(value, estimated=False)


def _board_lines(row: GpuRow) -> list[str]:
    title = f"{row.gpu.label} ({shorten(row.gpu.name, _MAX_NAME_COLUMNS)})"
    if row.board_j is None or row.method is None:
        lines = [f"Energy of {title}: unknown."]
    else:
        whole = f"{_joules(row.board_j)} ({units.watts(row.board_j, row.covered_s, False)})"
        parts = f"= {_joules(row.target_j)} target + {_joules(row.others_j)} others"
        parts += f" + {_joules(row.idle_j)} idle"
        if row.unattributed_j:
            parts += f" + {_joules(row.unattributed_j)} unattributed"
        lines = [
            f"Energy of {title}, by its {METHODS[row.method]}: {whole}",
            "  with the CPU, so not counted" if row.gpu.includes_cpu else f"  {parts}",
        ]
    facts = []
    if row.use_percent is not None:
        facts.append(f"{row.use_percent:.0f}% used")
    if row.peak_vram_bytes is not None:
        facts.append(f"peak VRAM {units.size(row.peak_vram_bytes)}")
    if row.peak_celsius is not None:
        facts.append(f"up to {row.peak_celsius:.0f} C")
    return lines + [f"  {', '.join(facts)}"] * bool(facts)


def gpu_lines(rows: Sequence[GpuRow]) -> list[str]:
    return [line for row in rows for line in _board_lines(row)]


def board_cell(figures: PhaseGpu) -> str:
    if figures.board_energy_j is None:
        return units.UNKNOWN
    marks = "*" * figures.below_resolution + {True: "+", None: "?", False: ""}[figures.shared]
    return f"{marks} {_joules(figures.board_energy_j)}".lstrip()


def phase_board_lines(
    phases: Sequence[PhaseRow], rows: Sequence[GpuRow], line_columns: int
) -> list[str]:
    """Each GPU's whole-board joules in the longest phases."""
    gpus = [row.gpu for row in rows if row.gpu.is_counted]
    if not gpus:
        return []
    longest = {p.name for p in sorted(phases, key=lambda p: -p.wall_s)[:_MAX_PHASES]}
    cells = [
        [p.name, *(board_cell(p.gpus[g.uuid]) for g in gpus)] for p in phases if p.name in longest
    ]
    marks = {mark for row in cells for cell in row[1:] for mark in cell}
    legend = [f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in marks]
    if len(phases) > len(longest):
        legend.append(f"the {len(longest)} longest of {len(phases):,} phases")
    lines = grid([["WHOLE BOARD", *(gpu.label for gpu in gpus)], *cells], line_columns)
    return lines + ["   ".join(legend)] * bool(legend)
