"""A flame graph, root on top, that the arrows walk and Enter zooms."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from jtrace.export.cells import pad, shorten
from jtrace.model.flame import FlameNode
from jtrace.model.stacks import Frame
from jtrace.tui import styles
from jtrace.tui.drawing import Line
from jtrace.tui.widgets.drawn import Drawn

Path = tuple[Frame, ...]


class _Box(NamedTuple):
    path: Path
    columns: range


def _level_below(boxes: list[tuple[_Box, FlameNode]]) -> Iterator[tuple[_Box, FlameNode]]:
    for box, node in boxes:
        before = 0.0
        for child in node.ordered_children():
            start, stop = (
                box.columns.start + round(len(box.columns) * amount / node.total)
                for amount in (before, before + child.total)
            )
            before += child.total
            if stop > start:
                yield _Box((*box.path, child.frame), range(start, stop)), child


class FlameView(Drawn, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "climb"),
        Binding("down,j", "descend"),
        Binding("left", "sidestep(-1)"),
        Binding("right", "sidestep(1)"),
        Binding("enter", "zoom"),
    ]

    class Moved(Message):
        """The selection or the zoom has changed."""

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self.root = FlameNode(Frame("all"))
        self.zoom: Path = ()
        self.selected: Path = ()
        self._marked: Frame | None = None
        self._levels: list[list[_Box]] = []
        self._top = 0

    def show(self, root: FlameNode, marked: Frame | None) -> None:
        self.root, self._marked = root, marked
        self._arrange()

    def node_at(self, path: Path) -> FlameNode:
        node = self.root
        for frame in path:
            node = node.children[frame]
        return node

    def _existing(self, path: Path) -> Path:
        node = self.root
        for depth, frame in enumerate(path):
            if frame not in node.children:
                return path[:depth]
            node = node.children[frame]
        return path

    def _arrange(self) -> None:
        self.selected, self.zoom = self._existing(self.selected), self._existing(self.zoom)
        # The selection is always in sight, however narrow it was.
        while self.selected[: len(self.zoom)] != self.zoom:
            self.zoom = self.zoom[:-1]
        self._lay_out()
        while self.size.width and not self._is_drawn(self.selected):
            self.zoom = self.selected[: len(self.zoom) + 1]
            self._lay_out()
        depth, rows = len(self.selected) - len(self.zoom), max(1, self.size.height)
        self._top = max(0, depth - rows + 1 + (rows > 2), min(self._top, depth - 1))
        self.refresh()

    def _lay_out(self) -> None:
        level = [(_Box(self.zoom, range(self.size.width)), self.node_at(self.zoom))]
        self._levels = []
        while level:
            self._levels.append([box for box, _ in level])
            level = list(_level_below(level))

    def _is_drawn(self, path: Path) -> bool:
        depth = len(path) - len(self.zoom)
        return depth < len(self._levels) and any(box.path == path for box in self._levels[depth])

    def _go(self, selected: Path, zoom: Path | None = None) -> None:
        self.selected, self.zoom = selected, self.zoom if zoom is None else zoom
        self._arrange()
        self.post_message(self.Moved())

    def action_climb(self) -> None:
        self._go(self.selected[:-1])

    def action_descend(self) -> None:
        if children := self.node_at(self.selected).children.values():
            self._go((*self.selected, max(children, key=lambda child: child.total).frame))

    def action_sidestep(self, step: int) -> None:
        paths = [box.path for box in self._levels[len(self.selected) - len(self.zoom)]]
        if self.selected in paths and 0 <= (index := paths.index(self.selected) + step) < len(
            paths
        ):
            self._go(paths[index])

    def action_zoom(self) -> None:
        self._go(self.selected, self.selected)

    def zoom_out(self) -> None:
        self._go((), ())

    def on_resize(self) -> None:
        self._go(self.selected)

    def on_mouse_scroll_down(self) -> None:
        self.action_descend()

    def on_mouse_scroll_up(self) -> None:
        self.action_climb()

    def _boxes_at(self, y: int) -> list[_Box]:
        return self._levels[self._top + y] if self._top + y < len(self._levels) else []

    def on_click(self, click: events.Click) -> None:
        for path, columns in self._boxes_at(click.y):
            if click.x in columns:
                self._go(path, path if path == self.selected else None)

    def _segment(self, box: _Box) -> Segment:
        frame, room = self.node_at(box.path).frame, len(box.columns) - 1
        is_selected = box.path == self.selected and self.has_focus
        edge = "▶" if is_selected else "•" if frame == self._marked else "▏"
        name = pad(shorten(frame.name, room) if room > 1 else "", room, left=True)
        style = styles.of_frame(frame)
        return Segment(edge + name, style if edge == "▏" else styles.CHOSEN_FRAME)

    def line(self, y: int, columns: int) -> Line:
        line, end = Line(), 0
        for box in self._boxes_at(y) if self.root.total else ():
            line += Segment(" " * (box.columns.start - end), styles.PLAIN), self._segment(box)
            end = box.columns.stop
        return line
