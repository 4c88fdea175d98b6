"""The two screens: all that is traced, and one process."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widget import Widget

from jtrace.export.cells import shorten
from jtrace.model.watch.feed import Figures, Snapshot, Source
from jtrace.tui import styles
from jtrace.tui.drawing import Line, apart, length, text
from jtrace.tui.header import graph_rows, header, title
from jtrace.tui.process_header import process_header
from jtrace.tui.tables.amounts import AmountMaker
from jtrace.tui.tables.hardware import gpu_table, sensor_table
from jtrace.tui.tables.phases import phase_table
from jtrace.tui.tables.processes import Arrangement, ProcessRows
from jtrace.tui.tables.table import Table
from jtrace.tui.tables.threads import thread_table
from jtrace.tui.tables.trees import cgroup_table, zone_table
from jtrace.tui.widgets.lines import Buttons, Lines
from jtrace.tui.widgets.sized_screen import SizedScreen
from jtrace.tui.widgets.table_view import TableView

if TYPE_CHECKING:
    from jtrace.tui.stacks_pane import StacksPane

_NO_ZONES = (
    "No zone has been seen. A program marks one with jtrace.zone(name) or JTRACE_ZONE(name)."
)
_ZONES_OFF = "Zones are not followed in this trace; --zones does, with BPF or under `run`."
_ZONES_ON_DEMAND = "Zones cost a program time, so they are off. Open a process, or press z for all."


class ViewScreen(SizedScreen[None]):
    """A header, tables, and the bars that the app fills."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("tab", "turn(1)", priority=True),
        Binding("shift+tab", "turn(-1)", priority=True),
    ]

    class Changed(Message):
        """It needs drawing again."""

    def __init__(self, source: Source, snapshot: Snapshot) -> None:
        super().__init__()
        self.source = source
        self.snapshot = snapshot
        self.head = Lines("header")
        self.remark, self.position, self.keys = map(Lines, ("remark", "position", "keys"))

    @property
    def table(self) -> TableView:
        raise NotImplementedError

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def draw(self) -> None:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield self.head
        yield from self.body()
        yield from (self.remark, self.position, self.keys)

    def on_resize(self) -> None:
        self.post_message(self.Changed())

    def on_screen_resume(self) -> None:
        self.post_message(self.Changed())

    def show_header(self, lines: list[Line]) -> None:
        self.head.show([title(self.source, self.snapshot, self.size.width), *lines])

    def filter_label(self) -> Line:
        wanted = self.table.filter
        return [text(f"  filter: {shorten(wanted, 20)}", styles.ALERT)] if wanted else []


class MainScreen(ViewScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(n), f"show_view({n - 1})") for n in range(1, 10)),
        Binding("t,f5", "arrange('tree')"),
        Binding("g", "arrange('by name')"),
    ]

    def __init__(self, source: Source, snapshot: Snapshot) -> None:
        super().__init__(source, snapshot)
        self.arrangement: Arrangement = "flat"
        self._process_rows = ProcessRows()
        self._makers: dict[str, Callable[[Figures], Table]] = {
            "Processes": lambda figures: self._process_rows.table(figures, self.arrangement),
            "Cgroups": cgroup_table,
            "Phases": phase_table,
            "Zones": self._zone_table,
            "GPUs": gpu_table,
            "Sensors": sensor_table,
        }
        self.view = "Processes"
        self._tables = {name: TableView(name.lower()) for name in self._makers}
        self._panes: dict[str, Widget] = dict(self._tables)
        self._stacks = None
        if source.setup.sampling:
            from jtrace.tui.stacks_pane import StacksPane

            self._panes["Stacks"] = self._stacks = StacksPane(is_live=source.length_s is None)
            self._tables["Stacks"] = self._stacks.functions
        self._tabs = Lines("tabs")

    @property
    def table(self) -> TableView:
        return self._tables[self.view]

    @property
    def shown_stacks(self) -> "StacksPane | None":
        return self._stacks if self.view == "Stacks" else None

    def body(self) -> ComposeResult:
        yield self._tabs
        for name, pane in self._panes.items():
            pane.display = name == self.view
            yield pane

    def _zone_table(self, figures: Figures) -> Table:
        latest, mode = figures.latest, self.source.setup.zones
        are_on = mode == "always" or self.snapshot.controls.all_zones
        zones = figures.so_far.zones, latest.zones
        table = zone_table(AmountMaker(figures), *zones, latest.wall_s, are_on=are_on)
        if are_on:
            return table._replace(if_empty=_NO_ZONES)
        is_live = self.source.length_s is None
        return table._replace(
            if_empty=_ZONES_ON_DEMAND if mode != "never" and is_live else _ZONES_OFF
        )

    def _states(self) -> Iterator[str]:
        if self.view == "Processes":
            yield self.arrangement
        if self.snapshot.controls.all_zones:
            yield "all zones on"
        elif self.view == "Zones" and self.source.setup.zones == "on demand":
            yield "on only while opened"

    def _draw_tabs(self) -> None:
        tabs = Buttons()
        for index, name in enumerate(self._panes):
            style = styles.SELECTED + styles.BOLD if name == self.view else styles.PLAIN
            tabs.add_text(f" {name} ", style, partial(self._click_tab, index))
        states = [text(", ".join(self._states()), styles.DIM), *self.filter_label()]
        tabs.add(apart([], states, max(length(states) + 1, self.size.width - tabs.columns)))
        self._tabs.show_buttons(tabs)

    def _click_tab(self, index: int, _: float) -> None:
        self.action_show_view(index)

    def draw(self) -> None:
        figures, size = self.snapshot.figures, self.size
        self.show_header(header(self.source, figures, size.width, graph_rows(size.height)))
        self._draw_tabs()
        if figures and (stacks := self.shown_stacks):
            stacks.show(figures.so_far, is_paused=self.snapshot.controls.is_paused)
        elif figures:
            self.table.show(self._makers[self.view](figures))

    def action_show_view(self, index: int) -> None:
        if index < len(self._panes):
            self._panes[self.view].display, self.view = False, list(self._panes)[index]
            self._panes[self.view].display = True
            self.set_focus(self.shown_stacks.flame if self.shown_stacks else self.table)
            self.post_message(self.Changed())

    def action_turn(self, step: int) -> None:
        self.action_show_view((list(self._panes).index(self.view) + step) % len(self._panes))

    def action_arrange(self, arrangement: Arrangement) -> None:
        is_again = self.view == "Processes" and arrangement == self.arrangement
        self.arrangement = "flat" if is_again else arrangement
        self._tables["Processes"].start_folded(self.arrangement == "by name")
        self.action_show_view(0)


class ProcessScreen(ViewScreen):
    def __init__(self, source: Source, snapshot: Snapshot, process_id: int) -> None:
        super().__init__(source, snapshot)
        self._process_id = process_id
        self.threads, self.zones = TableView("threads"), TableView("open-zones")
        self._captions = Lines("threads-caption"), Lines("zones-caption")
        self._thread_rows = 0

    @property
    def table(self) -> TableView:
        return self.zones if self.focused is self.zones else self.threads

    def body(self) -> ComposeResult:
        yield from (self._captions[0], self.threads, self._captions[1], self.zones)

    def _show_caption(self, index: int, name: str, remark: str) -> None:
        has_filter = self.table is (self.threads, self.zones)[index]
        line = [text(name, styles.BOLD), text(f" {remark}", styles.DIM)]
        self._captions[index].show([line + self.filter_label() * has_filter])

    def draw(self) -> None:
        figures, size = self.snapshot.figures, self.size
        if not (figures and (opened := figures.opened) and opened.process.id == self._process_id):
            is_answered = (
                self.snapshot.controls.opened_id == self._process_id
                and self.snapshot.seeking_s is None
            )
            words = "The process is not there at this time." if is_answered else "Opening…"
            self.show_header([[text(words, styles.DIM)]])
            for table in (self.threads, self.zones):
                table.show(Table((), ()))
            return
        self.show_header(process_header(figures, opened, size.width, graph_rows(size.height)))
        is_live = self.source.length_s is None
        since = "since it was opened" if is_live else "of the recent intervals"
        threads = thread_table(figures, opened)
        why = (
            "None is known yet."
            if is_live
            else "A recording has them only for a process that was open."
        )
        self._show_caption(0, "Threads", f"totals are {since}")
        self.threads.show(threads._replace(if_empty=why))
        if (wanted_rows := max(2, len(threads.rows) + 1) + 1) != self._thread_rows:
            self.threads.styles.max_height = self._thread_rows = wanted_rows
        latest = opened.latest
        maker = AmountMaker(figures, latest.wall_s)
        mode = self.source.setup.zones
        are_on = mode == "always" or bool(latest.open_s)
        zones = zone_table(maker, opened.so_far.zones, latest.zones, latest.wall_s, are_on=are_on)
        shared = "; counts and wall times include other processes'" * opened.shares_zones
        self._show_caption(1, "Zones", f"totals are {since}{shared}")
        has_looked = opened.so_far.wall_s if mode == "always" else opened.so_far.open_s
        why = _ZONES_OFF if mode == "never" else _NO_ZONES if has_looked else why
        self.zones.show(zones._replace(if_empty=why))

    def action_turn(self, _: int) -> None:
        (self.threads if self.table is self.zones else self.zones).focus()
