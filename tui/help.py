"""The keys, what the columns mean, why some are missing, and the trace's notes."""

from collections.abc import Iterator
from typing import ClassVar

from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from jtrace.model.text import printable
from jtrace.model.watch.feed import Figures, Source
from jtrace.tui.widgets.sized_screen import SizedScreen

Entry = tuple[str, str]

_KEYS = (
    ("Tab, digits", "change the view"),
    ("Enter, Esc", "open the process (or click it twice); go back, clear the filter or selection"),
    ("t F5, g", "processes as a tree, or grouped by name"),
    ("+ - *", "unfold, fold, or do either to all"),
    ("< > F6, I", "sort by the next column (or click a heading); reverse"),
    ("W E P M T N", "sort by power, energy, CPU, memory, CPU time or PID"),
    ("/ \\ F3 F4", "filter by name, PID, phase or cgroup"),
    ("Z Space", "pause the view"),
    ("[ ]", "a shorter or a longer interval"),
)
_LIVE_KEYS = (("r", "start or stop a recording"), ("z", "follow the zones of all processes"))
_REPLAY_KEYS = (
    ("← →", "one interval back or on; with Shift, a twentieth of the recording"),
    ("s", "seek to a time (or click the bar)"),
)
_STACK_KEYS = (
    ("arrows, Enter", "in Stacks: walk the flame graph; zoom, which narrows the functions too"),
    ("f, u", "in Stacks: from the graph to the functions and back; weigh by another unit"),
)
_LAST_KEYS = (("h ? F1, q F10", "this help; quit"),)
_COLUMNS = (
    ("POWER, ENERGY", "the share of CPU and DRAM energy above idle: now, and since the start"),
    ("CPU, TIME", "100% is one CPU; CPU time since the start"),
    ("MEMORY", "resident, when it last ran. In a sum, the largest single process's"),
    ("(ended)", "processes that began and ended between two refreshes, by name"),
    ("trees", "a row includes the rows below it"),
    ("~  -  ?  *", "an estimate; unknown; unknown in a graph; too brief for the sensor"),
)


def _missing(source: Source, figures: Figures | None) -> Iterator[Entry]:
    setup = source.setup
    no_counter = "this machine has no such counter, as in most VMs, or -e left it out"
    if setup.energy == "off":
        yield "POWER, ENERGY", "--energy off was given"
    if not any(gpu.is_counted for gpu in setup.gpus):
        yield "GPU", "no GPU that tells its energy was found or chosen"
    if not {"cycles", "instructions"} <= set(setup.counted_events):
        yield "IPC", f"it needs cycles and instructions: {no_counter}"
    if "cache-misses" not in setup.counted_events:
        yield "CACHE MISS/s", no_counter
    if not setup.has_switches:
        yield "SWITCHES/s", "it needs BPF, and so root"
    if not setup.has_io and setup.backend == "perf":
        yield "I/O/s", "only root may read that of other users' processes"
    elif not setup.has_io:
        yield "I/O/s", "this kernel does not count I/O by task (CONFIG_TASK_IO_ACCOUNTING)"
    if not setup.sampling:
        yield "Stacks", "that view needs --stacks"
    if figures:
        yield "others", "a narrow terminal has no room for all; sorting by one brings it in"


def _section(heading: str, entries: "Iterator[Entry] | tuple[Entry, ...]") -> Group:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", width=14)
    for label, meaning in entries:
        table.add_row(Text(label), Text(meaning))
    return Group(Text(heading, "bold underline"), table, Text())


class HelpScreen(SizedScreen[None], ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,h,f1,question_mark,enter", "leave")]

    def __init__(self, source: Source, figures: Figures | None) -> None:
        super().__init__()
        own_keys = _LIVE_KEYS if source.length_s is None else _REPLAY_KEYS
        stack_keys = _STACK_KEYS if source.setup.sampling else ()
        notes = [Text(f"• {printable(note)}") for note in (figures.so_far.notes if figures else ())]
        self._content = Group(
            _section("Keys", (*_KEYS, *own_keys, *stack_keys, *_LAST_KEYS)),
            _section(
                "Hidden columns (`jtrace doctor` has the remedies)", _missing(source, figures)
            ),
            _section("Reading the tables", _COLUMNS),
            *([Text("Notes", "bold underline"), *notes] if notes else ()),
        )

    def compose(self) -> ComposeResult:
        yield VerticalScroll(Static(self._content))
        yield Static("↑ ↓ scroll, Esc closes", id="help-keys", markup=False)

    def on_click(self) -> None:
        self.action_leave()

    def action_leave(self) -> None:
        self.dismiss()
