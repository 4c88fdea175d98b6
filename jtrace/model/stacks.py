"""Sampled stacks: as windows carry them, and as reports list them."""

from typing import NamedTuple

DEFAULT_FREQUENCY_HZ = 999
MAX_FREQUENCY_HZ = 10_000
MAX_STACK_EVENTS = 8
MAX_FRAMES = 256

KERNEL = "[kernel]"
JIT = "[jit]"

CPU_WEIGHT = "cpu"
ENERGY_WEIGHT = "energy"


class Frame(NamedTuple):
    name: str
    """Anybody's text. Code that has no name is called after its module, in brackets."""
    module: str = ""
    """A file's name, KERNEL or JIT. Empty for a label, which is no code."""


NOT_SAMPLED = Frame("(not sampled)")
LOST = Frame("(lost)")
RARE = Frame("(rare stacks)")
CUT_SHORT = Frame("(cut short)")
TOO_DEEP = Frame("(too deep)")
UNMAPPED = Frame("(unknown)")


def unnamed(module: str) -> Frame:
    return Frame(module if module.startswith("[") else f"[{module}]", module)


class StackOptions(NamedTuple):
    frequency_hz: int = DEFAULT_FREQUENCY_HZ
    events: tuple[str, ...] = ()
    archive: str | None = None
    """A folder for copies of the sampled files."""


class Sampling(NamedTuple):
    frequency_hz: int
    events: tuple[str, ...]
    """The first stands for time: CPU time and energy are spread by its samples."""


class Sample(NamedTuple):
    """All samples of one stack that a window brings."""

    process_id: int
    pid: int | None
    process: str
    phase: str
    event: str
    frames: tuple[Frame, ...]
    """From the root."""
    samples: int
    events: int
    """How many the samples stand for. The CPU clock counts nanoseconds."""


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
