"""The view of sampled stacks: a flame graph above the hot functions of its zoomed part."""

import time
from typing import ClassVar, cast

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from jtrace.export import units
from jtrace.export.cells import shorten
from jtrace.model.flame import flame_path, flame_tree
from jtrace.model.report import Report
from jtrace.model.stacks import CPU_WEIGHT, ENERGY_WEIGHT, Frame
from jtrace.tui import styles
from jtrace.tui.drawing import Line, apart, length, text
from jtrace.tui.tables.functions import function_table
from jtrace.tui.widgets.flame_view import FlameView
from jtrace.tui.widgets.lines import Lines
from jtrace.tui.widgets.table_view import TableView

# Merging many stacks is slow, so a live view skips updates to stay within this share of a CPU.
_MAX_CPU_SHARE = 0.1
_UNNOTICED_S = 0.02


class StacksPane(Vertical):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("f", "swap_focus"),
        Binding("u", "next_weight"),
    ]

    def __init__(self, *, is_live: bool) -> None:
        super().__init__()
        self.flame, self.functions = FlameView("flame"), TableView("functions")
        self._caption = Lines("flame-caption")
        self._is_live = is_live
        self._report: Report | None = None
        self._weight_number = 0
        self._listed_zoom: tuple[Frame, ...] = ()
        self._next_merge_at = 0.0

    def compose(self) -> ComposeResult:
        yield from (self.flame, self._caption, self.functions)

    def _weight(self, report: Report) -> str:
        events = report.sampling.events[1:] if report.sampling else ()
        weights = (*[ENERGY_WEIGHT] * bool(report.total.energy_j), CPU_WEIGHT, *events)
        return weights[self._weight_number % len(weights)]

    def show(self, so_far: Report, *, is_paused: bool) -> None:
        is_due = is_paused or not self._is_live or time.monotonic() >= self._next_merge_at
        if so_far is not self._report and is_due:
            self._report = so_far
            self._merge()
        else:
            self._show_caption()

    def _merge(self) -> None:
        if report := self._report:
            started_at = time.monotonic()
            root = flame_tree(report.stacks, self._weight(report), by_phase=True)
            self.flame.show(root, self._marked())
            self._list_functions(report)
            self._show_caption()
            spent_s = time.monotonic() - started_at
            self._next_merge_at = started_at + spent_s / _MAX_CPU_SHARE * (spent_s > _UNNOTICED_S)

    def _marked(self) -> Frame | None:
        index = self.functions.selected if self.functions.has_focus else None
        return None if index is None else cast(Frame, self.functions.rows[index].key)

    def _list_functions(self, report: Report) -> None:
        self._listed_zoom = zoom = self.flame.zoom
        stacks = (r for r in report.stacks if flame_path(r, by_phase=True)[: len(zoom)] == zoom)
        self.functions.show(function_table(report, stacks))

    def _figures(self, report: Report) -> Line:
        weight, amount = self._weight(report), self.flame.node_at(self.flame.selected).total
        if weight == ENERGY_WEIGHT:
            shown = units.joules(amount, report.is_estimated)
        elif weight == CPU_WEIGHT:
            shown = f"{units.seconds(amount)} of CPU"
        else:
            shown = f"{units.count(amount, True)} {shorten(weight, 20)}"
        share = units.percent(amount / (self.flame.root.total or 1))
        return [text(shown, styles.BOLD), text(f", {share} of all so far")]

    def _show_caption(self) -> None:
        if report := self._report:
            frame, figures = self.flame.node_at(self.flame.selected).frame, self._figures(report)
            name = shorten(frame.name, max(8, self.size.width - length(figures) - 1))
            module = text(f" {shorten(frame.module, 40)}", styles.DIM)
            self._caption.show([apart([text(name, styles.BOLD), module], figures, self.size.width)])

    def on_flame_view_moved(self) -> None:
        if self._report and self.flame.zoom != self._listed_zoom:
            self._list_functions(self._report)
        self._show_caption()

    def on_table_view_moved(self) -> None:
        self.flame.show(self.flame.root, self._marked())

    on_descendant_focus = on_table_view_moved

    def action_swap_focus(self) -> None:
        (self.functions if self.flame.has_focus else self.flame).focus()

    def action_next_weight(self) -> None:
        self._weight_number += 1
        self._merge()
