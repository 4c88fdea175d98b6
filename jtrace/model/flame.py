"""Stacks merged from the root, as a flame graph draws them."""

from collections.abc import Iterable

from jtrace.model.stacks import Frame, StackRow


class FlameNode:
    __slots__ = ("children", "frame", "own", "total")

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.total: float = 0
        self.own: float = 0
        """The part of the total that is in no child."""
        self.children: dict[Frame, FlameNode] = {}

    def ordered_children(self) -> list["FlameNode"]:
        """By name, so that a frame keeps its place from one graph to the next."""
        return [self.children[frame] for frame in sorted(self.children)]


def flame_path(row: StackRow, *, by_phase: bool = False) -> tuple[Frame, ...]:
    """Processes of one name merge, so that the paths of two runs match."""
    return (*[Frame(row.phase)] * by_phase, Frame(row.process), *row.frames)


def flame_tree(
    rows: Iterable[StackRow], weight: str, phase: str | None = None, *, by_phase: bool = False
) -> FlameNode:
    """Under the root come phases if `by_phase`, then processes. See `StackRow.amount` for units."""
    root = FlameNode(Frame("all"))
    for row in rows:
        if phase not in (None, row.phase) or not (amount := row.amount(weight)):
            continue
        node = root
        node.total += amount
        for frame in flame_path(row, by_phase=by_phase):
            if (child := node.children.get(frame)) is None:
                child = node.children[frame] = FlameNode(frame)
            node = child
            node.total += amount
        node.own += amount
    return root
