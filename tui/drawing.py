"""Graphs and bars, as lines of styled text."""

from collections.abc import Callable, Iterable, Sequence
from math import isnan
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style

from jtrace.export.cells import shorten, width
from jtrace.tui import styles

Line = list[Segment]

_RISING = " ▁▂▃▄▅▆▇█"
_WIDENING = " ▏▎▍▌▋▊▉"
_UNREAD = "?"
_GAP = Segment("  ", styles.PLAIN)
_MIN_GRAPH_COLUMNS = 24


def text(words: str, style: Style = styles.PLAIN) -> Segment:
    """For text of our own, or that has been through `shorten`."""
    return Segment(words, style)


def length(line: Iterable[Segment]) -> int:
    return width("".join([segment.text for segment in line]))


def fitted(line: Line, columns: int) -> Line:
    return Segment.adjust_line_length(line, max(0, columns), styles.PLAIN)


def apart(left: Line, right: Line, columns: int) -> Line:
    """The left one gives way."""
    return fitted([*fitted(left, columns - length(right) - 1), text(" "), *right], columns)


def clock(seconds: float) -> str:
    minutes, rest_s = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02}:{int(rest_s):02}" if hours else f"{minutes}:{int(rest_s):02}"


def bar(share: float, columns: int, style: Style) -> Line:
    whole, part = divmod(round(share * columns * 8), 8)
    filled = "█" * whole + _WIDENING[part].strip()
    return [text(filled, style), text("·" * (columns - len(filled)), styles.DIM)]


def level(share: float) -> str:
    return _RISING[max(1, min(8, round(share * 8)))]


class Graph(NamedTuple):
    label: str
    values: Sequence[float]
    """Oldest first. Unknown is NaN."""
    show: Callable[[float | None], str]
    style: Style
    least_top: float = 0

    def _rows(self, values: Sequence[float], top: float, columns: int, rows: int) -> list[Line]:
        # Even nothing is drawn as a thin line, so that it differs from a time with no figure.
        eighths = [-1 if isnan(v) else max(1, round(v / (top or 1) * 8 * rows)) for v in values]
        lines = []
        for floor in range(8 * (rows - 1), -1, -8):
            unread = " " if floor else _UNREAD
            cells = [
                unread if e < 0 else _RISING[min(8, e - floor)] if e > floor else " "
                for e in eighths
            ]
            lines.append([text("".join(cells).rjust(columns), self.style)])
        return lines

    def lines(self, columns: int, rows: int) -> list[Line]:
        now = self.show(self.values[-1] if self.values and not isnan(self.values[-1]) else None)
        caption = [text(f"{shorten(self.label, 14)} "), text(now, styles.BOLD)]
        room = max(1, columns - length(caption) - 1) if rows == 1 else columns
        values = self.values[-room:]
        top = max([self.least_top, *(value for value in values if not isnan(value))])
        if rows == 1:
            return [fitted([*caption, text(" "), *self._rows(values, top, room, 1)[0]], columns)]
        scale = [text(f"top {self.show(top)}", styles.DIM)]
        has_room = top and length(caption) + length(scale) < columns
        return [
            apart(caption, scale if has_room else [], columns),
            *self._rows(values, top, room, rows - 1),
        ]


def side_by_side(blocks: Sequence[Sequence[Line]], widths: Sequence[int]) -> list[Line]:
    lines: list[Line] = [[] for _ in range(max(map(len, blocks), default=0))]
    for block, columns in zip(blocks, widths, strict=False):
        for index, line in enumerate(lines):
            line += [*fitted(block[index] if index < len(block) else [], columns), _GAP]
    return lines


def graph_grid(graphs: Sequence[Graph], columns: int, rows: int) -> list[Line]:
    """It takes more rows only if a line for each graph needs them."""
    if not graphs:
        return []
    most_across = max(1, (columns + 2) // (_MIN_GRAPH_COLUMNS + 2))
    down = -(-len(graphs) // most_across)
    across = -(-len(graphs) // down)
    each_columns, each_rows = (columns + 2) // across - 2, max(1, rows // down)
    blocks = [graph.lines(each_columns, each_rows) for graph in graphs]
    rows_of_blocks = (blocks[first : first + across] for first in range(0, len(blocks), across))
    return [line for row in rows_of_blocks for line in side_by_side(row, [each_columns] * across)]
