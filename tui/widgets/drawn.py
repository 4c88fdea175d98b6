"""A widget that gives Textual finished lines."""

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from jtrace.tui import styles
from jtrace.tui.drawing import Line


class Drawn(Widget):
    """It has no border, padding or background, and so spares Textual's work on those."""

    def line(self, y: int, columns: int) -> Line:
        raise NotImplementedError

    def render_lines(self, crop: Region) -> list[Strip]:
        columns = self.size.width
        strips = [
            Strip(self.line(y, columns)).adjust_cell_length(columns, styles.PLAIN)
            for y in crop.line_range
        ]
        if crop.width != columns:
            strips = [strip.crop(crop.x, crop.right) for strip in strips]
        if self.app.no_color:
            strips = [
                Strip(map(styles.without_colour, strip), strip.cell_length) for strip in strips
            ]
        return strips
