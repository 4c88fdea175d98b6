"""Only the terminal's own colours, on its own background, so that light and dark both work.

Nothing is told by colour alone.
"""

from zlib import crc32

from rich.segment import Segment
from rich.style import Style

from jtrace.model.stacks import KERNEL, Frame

PLAIN = Style()
BOLD = Style(bold=True)
DIM = Style(dim=True)
GONE = Style(dim=True, italic=True)
SELECTED = Style(reverse=True)
HEADING = Style(bold=True, underline=True)
SORTED_HEADING = Style(bold=True, reverse=True, color="blue")
KEY = Style(bold=True, color="blue")
ALERT = Style(bold=True, color="red")
POWER = Style(color="magenta")
LOAD = Style(color="green")
OTHER_GRAPH = Style(color="blue")
CHOSEN_FRAME = Style(bold=True, underline=True)

_PHASES = [Style(color=name) for name in ("blue", "green", "magenta", "cyan", "red", "yellow")]
_FRAMES = [Style(color=name, reverse=True) for name in ("red", "yellow", "magenta")]
_KERNEL_FRAME, _LABEL_FRAME = (Style(color=name, reverse=True) for name in ("green", "blue"))


def without_colour(segment: Segment) -> Segment:
    return Segment(segment.text, (segment.style or PLAIN).without_color)


def of_phase(name: str) -> Style:
    return _PHASES[crc32(name.encode(errors="replace")) % len(_PHASES)]


def of_frame(frame: Frame) -> Style:
    if frame.module in ("", KERNEL):
        return _KERNEL_FRAME if frame.module else _LABEL_FRAME
    return _FRAMES[crc32(frame.name.encode(errors="replace")) % len(_FRAMES)]


def of_rank(rank: int) -> Style:
    return _PHASES[rank % len(_PHASES)]
