"""The lines below the tables: a remark, a replay's position, and the keys."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from jtrace.export.cells import shorten
from jtrace.model.watch.feed import Snapshot, Source
from jtrace.tui import styles
from jtrace.tui.drawing import Line, bar, clock, length, text
from jtrace.tui.header import position_s
from jtrace.tui.widgets.lines import Buttons

Place = Literal["processes", "tables", "stacks", "process"]

_OWN_KEYS = {
    "processes": [("Enter", "open", "enter")],
    "tables": [],
    "stacks": [
        ("Enter", "zoom", "enter"),
        ("Esc", "out", "escape"),
        ("f", "focus", "f"),
        ("u", "unit", "u"),
    ],
    "process": [("Esc", "back", "escape")],
}
# What a narrow line does without, in this order. A pair is of no use by halves.
_SPARED_LIVE = ("z", "I", ">", "g", "t", "[]")
_SPARED_IN_REPLAY = ("I", ">", "[]", "s")


def note_line(snapshot: Snapshot, columns: int) -> Line:
    if not snapshot.figures:
        return []
    latest = snapshot.figures.latest
    # The header already says that the energy is an estimate.
    notes = [n for n in latest.notes if not (latest.energy and str(latest.energy.model) in n)]
    return [text(shorten(f"note (h for all): {notes[-1]}", columns), styles.DIM)] if notes else []


def position_bar(
    length_s: float, snapshot: Snapshot, columns: int, seek: Callable[[float], None]
) -> Buttons:
    now_s = position_s(snapshot) if snapshot.seeking_s is None else snapshot.seeking_s

    def precise(seconds: float) -> str:
        return clock(seconds) + f"{seconds % 1:.3f}"[1:3] * (length_s < 600)

    state = "seeking" if snapshot.seeking_s is not None else "at"
    before, after = f"{state} {precise(now_s)} ", f" {precise(length_s)}"
    buttons, room = Buttons(), max(2, columns - len(before) - len(after))
    buttons.add_text(before)
    share = min(1, now_s / length_s) if length_s else 1
    buttons.add(bar(share, room, styles.OTHER_GRAPH), lambda along: seek(along * length_s))
    buttons.add_text(after)
    return buttons


def _keys(source: Source, snapshot: Snapshot, place: Place) -> Iterator[tuple[str, str, str]]:
    """Each with its label, and the key that a click presses. Those that matter most come first."""
    controls, is_live = snapshot.controls, source.length_s is None
    yield "h", "help", "h"
    yield from _OWN_KEYS[place]
    yield "/", "filter", "slash"
    yield "Space", ("resume" if is_live else "play") if controls.is_paused else "pause", "space"
    if is_live:
        yield "r", "stop" if controls.recording else "record", "r"
    elif place != "stacks":
        yield from (("←", "back", "left"), ("→", "step", "right"))
    yield from (("t", "tree", "t"), ("g", "group", "g")) if place == "processes" else ()
    yield from (
        (("[", "faster", "left_square_bracket"), ("]", "slower", "right_square_bracket"))
        if is_live
        else (
            ("s", "seek", "s"),
            ("[", "finer", "left_square_bracket"),
            ("]", "coarser", "right_square_bracket"),
        )
    )
    yield from ((">", "sort", "greater_than_sign"), ("I", "reverse", "I"))
    if is_live and source.setup.zones == "on demand":
        yield "z", "zones off" if controls.all_zones else "all zones", "z"


def key_bar(
    source: Source, snapshot: Snapshot, columns: int, press: Callable[[str], None], place: Place
) -> Buttons:
    gap = " " if columns < 100 else "  "

    def add(shown: str, label: str, key: str, room: int) -> None:
        parts = [text(shown, styles.KEY), text(f" {label}")]
        if buttons.columns + length(parts) <= room:
            buttons.add(parts, partial(lambda key, _: press(key), key))
            buttons.add_text(gap)

    buttons = Buttons()
    entries, room = list(_keys(source, snapshot, place)), columns - len(f"{gap}q quit")
    for spared in _SPARED_LIVE if source.length_s is None else _SPARED_IN_REPLAY:
        if len(gap.join(f"{shown} {label}" for shown, label, _ in entries)) > room:
            entries = [entry for entry in entries if entry[0] not in spared]
    for entry in entries:
        add(*entry, room)
    add("q", "quit", "q", columns)
    return buttons
