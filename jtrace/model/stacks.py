"""Sampled stacks: as reports list them."""

from typing import NamedTuple

from jtrace.model.window import Frame as Frame

MAX_FRAMES = 256

KERNEL = "[kernel]"
JIT = "[jit]"
PYTHON_PREFIX = "py::"
"""What the interpreter puts before a function's name in its perf map."""

CPU_WEIGHT = "cpu"
ENERGY_WEIGHT = "energy"


NOT_SAMPLED = Frame("(not sampled)")
LOST = Frame("(lost)")
RARE = Frame("(rare stacks)")
CUT_SHORT = Frame("(cut short)")
TOO_DEEP = Frame("(too deep)")
UNMAPPED = Frame("(unknown)")


def unnamed(module: str) -> Frame:
    return Frame(module if module.startswith("[") else f"[{module}]", module)


class StackRow(NamedTuple):
    phase: str
    process: str
    pid: int | None
    """None where processes of one name have merged."""
    frames: tuple[Frame, ...]
    """From the root, and never empty."""
    event: str
    samples: int
    events: int
    cpu_s: float | None
    energy_j: float | None
    """Both are None in the rows of an event that does not stand for time."""

    def amount(self, weight: str) -> float:
        """In seconds for CPU_WEIGHT, joules for ENERGY_WEIGHT, else in the event of that name."""
        if weight == CPU_WEIGHT:
            return self.cpu_s or 0
        if weight == ENERGY_WEIGHT:
            return self.energy_j or 0
        return self.events if self.event == weight else 0
