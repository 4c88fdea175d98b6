"""`jtrace top`: the views of a feed, and the keys that steer it."""

import asyncio
import re
import signal
import threading
import time
from collections.abc import Callable
from typing import ClassVar

from textual import events
from textual.app import App
from textual.binding import Binding, BindingType
from textual.message import Message

from jtrace.errors import JtraceError
from jtrace.export.cells import shorten
from jtrace.model.watch.feed import Controls, Feed, Snapshot
from jtrace.tui import styles
from jtrace.tui.bars import Place, key_bar, note_line, position_bar
from jtrace.tui.drawing import text
from jtrace.tui.header import position_s
from jtrace.tui.screens import MainScreen, ProcessScreen, ViewScreen
from jtrace.tui.terminal import Output, TerminalDriver
from jtrace.tui.widgets.prompt import Prompt
from jtrace.tui.widgets.table_view import TableView

_INTERVALS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 300)
_REMARK_S = 8
_REDRAW_S = 0.05
_FILTER_KEYS = ("/", "\\")
_SEEK_SHARE = 0.05
_ENDING_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT


class SnapshotArrived(Message):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.snapshot = snapshot


class FeedEnded(Message):
    pass


class TopApp(App[None]):
    """The views of one feed. `output` leads to the terminal, unless the app runs headless."""

    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit"),
        Binding("f10,ctrl+c", "quit", priority=True),
        Binding("h,question_mark,f1", "help"),
        Binding("escape", "back"),
        Binding("slash,backslash,f3,f4", "filter"),
        Binding("space,Z", "pause"),
        Binding("left_square_bracket", "change_interval(-1)"),
        Binding("right_square_bracket", "change_interval(1)"),
        Binding("r,R", "record"),
        Binding("z", "all_zones"),
        Binding("left", "step(-1)"),
        Binding("right", "step(1)"),
        Binding("shift+left", "skip(-1)"),
        Binding("shift+right", "skip(1)"),
        Binding("s", "seek"),
    ]

    def __init__(self, feed: Feed, output: Output | None = None) -> None:
        super().__init__(TerminalDriver.writing_to(output) if output else None, ansi_color=True)
        self._output = output
        self._is_redraw_due = False
        self.theme = "ansi-dark"  # it sets no colour of its own
        self.failure: Exception | None = None
        self.snapshot = Snapshot(None, Controls())
        self._feed, self._source = feed, feed.source
        self._main = MainScreen(feed.source, self.snapshot)
        self.view: ViewScreen = self._main
        self._remark = text("")
        self._remark_until = 0.0
        self._reader = threading.Thread(target=self._read_feed, name="jtrace-feed")

    def get_default_screen(self) -> MainScreen:
        return self._main

    def on_mount(self) -> None:
        self._reader.start()

    def _read_feed(self) -> None:
        try:
            for snapshot in self._feed.snapshots():
                self.post_message(SnapshotArrived(snapshot))
        except Exception as error:  # raised again once the terminal is restored
            self.failure = error
        self.post_message(FeedEnded())

    def stop_feed(self) -> None:
        self._feed.stop()
        if self._reader.is_alive():
            self._reader.join()

    def on_feed_ended(self) -> None:
        self.exit()

    def on_snapshot_arrived(self, arrived: SnapshotArrived) -> None:
        earlier, self.snapshot = self.snapshot, arrived.snapshot
        if (message := self.snapshot.message) and message != earlier.message:
            self._say(message.text, is_failure=message.is_failure)
        else:
            self.draw()

    async def on_event(self, event: events.Event) -> None:
        """Acts on each key before it takes the next, which may be meant for a prompt that it opens.

        Textual would queue a whole burst of keys at the widget that had the focus as it began.
        """
        if isinstance(event, events.Key):
            self.app_focus = True
            await self._press(event)
        elif isinstance(event, events.Paste):
            await self._paste(event.text)
        else:
            await super().on_event(event)

    async def _press(self, key: events.Key) -> None:
        if isinstance(self.screen, Prompt) and key.is_printable:
            self.screen.insert(key.character or "")
        elif active := self.active_bindings.get(key.key):
            await self.run_action(active.binding.action, active.node)

    async def _paste(self, pasted: str) -> None:
        """Pasted text is never taken for commands, except that it may begin a filter."""
        if self.screen is self.view and pasted.startswith(_FILTER_KEYS):
            await self.action_filter()
            pasted = pasted[1:]
        if isinstance(self.screen, Prompt):
            self.screen.insert(next(iter(pasted.splitlines()), ""))

    def _redraw(self) -> None:
        self._is_redraw_due = False
        self.draw()

    def draw(self) -> None:
        view, snapshot, columns = self.view, self.snapshot, self.size.width
        view.snapshot = snapshot
        if not view.is_mounted:
            return
        if self._output and self._output.is_behind:  # a slow terminal skips frames
            if not self._is_redraw_due:
                self._is_redraw_due = True
                self.set_timer(_REDRAW_S, self._redraw)
            return
        view.draw()
        remark = [self._remark._replace(text=shorten(self._remark.text, columns))]
        view.remark.show(
            [remark if time.monotonic() < self._remark_until else note_line(snapshot, columns)]
        )
        if (length_s := self._source.length_s) is not None:
            view.position.show_buttons(position_bar(length_s, snapshot, columns, self._feed.seek))
        place: Place = "stacks" if self._main.shown_stacks else "tables"
        place = "processes" if self._main.view == "Processes" else place
        place = place if view is self._main else "process"
        view.keys.show_buttons(key_bar(self._source, snapshot, columns, self.simulate_key, place))

    def on_view_screen_changed(self) -> None:
        self.draw()

    def _say(self, words: str, *, is_failure: bool = False) -> None:
        self._remark = text(words, styles.ALERT if is_failure else styles.BOLD)
        self._remark_until = time.monotonic() + _REMARK_S * (1 + 3 * is_failure)
        self.draw()

    async def _ask(
        self,
        label: str,
        value: str,
        on_answer: Callable[[str | None], None],
        on_change: Callable[[str], None] | None = None,
    ) -> None:
        prompt = Prompt(label, value, on_change)
        await self.push_screen(prompt, on_answer)
        prompt.focus_input()

    def _expect(self, **changes: object) -> None:
        """So that a second key acts on what the first asked for."""
        controls = self.snapshot.controls._replace(**changes)  # type: ignore[arg-type]
        self.snapshot = self.snapshot._replace(controls=controls)
        self.draw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_live = self._source.length_s is None
        if action in ("step", "skip", "seek"):
            return not is_live
        return is_live or action not in ("record", "all_zones")

    def on_table_view_opened(self, opened: TableView.Opened) -> None:
        if self.view is self._main:
            self._feed.open_process(opened.process_id)
            self.view = ProcessScreen(self._source, self.snapshot, opened.process_id)
            self.push_screen(self.view)

    def action_help(self) -> None:
        from jtrace.tui.help import HelpScreen

        self.push_screen(HelpScreen(self._source, self.snapshot.figures))

    async def action_back(self) -> None:
        if self.view.table.filter:
            self.view.table.set_filter("")
        elif self.view is self._main:
            self.view.table.unselect()
            if stacks := self._main.shown_stacks:
                stacks.flame.zoom_out()
        else:
            self._feed.open_process(None)
            self.view = self._main
            await self.pop_screen()
        self.draw()

    async def action_filter(self) -> None:
        table = self.view.table

        def apply(wanted: str | None) -> None:
            table.set_filter(wanted or "")
            self.draw()

        await self._ask("Filter:", table.filter, apply, apply)

    def action_pause(self) -> None:
        self._expect(is_paused=not self.snapshot.controls.is_paused)
        self._feed.set_paused(self.snapshot.controls.is_paused)

    def action_change_interval(self, step: int) -> None:
        now_s = self.snapshot.controls.interval_s
        beyond = [each_s for each_s in _INTERVALS_S[::step] if (each_s - now_s) * step > 0]
        if beyond:
            self._expect(interval_s=beyond[0])
            self._feed.set_interval(beyond[0])

    async def action_record(self) -> None:
        def start(path: str | None) -> None:
            if path:
                self._feed.record(path)

        if self.snapshot.controls.recording:
            self._feed.record(None)
        else:
            await self._ask("Record to:", time.strftime("top-%Y%m%d-%H%M%S.jtrace"), start)

    def action_all_zones(self) -> None:
        if (mode := self._source.setup.zones) == "on demand":
            self._expect(all_zones=not self.snapshot.controls.all_zones)
            self._feed.follow_all_zones(self.snapshot.controls.all_zones)
        else:
            self._say(f"In this trace, zones are {mode} followed.")

    def action_step(self, intervals: int) -> None:
        self._feed.step(intervals)

    def action_skip(self, direction: int) -> None:
        skip_s = max(
            _SEEK_SHARE * (self._source.length_s or 0), 2 * self.snapshot.controls.interval_s
        )
        self._feed.seek(position_s(self.snapshot) + direction * skip_s)

    async def action_seek(self) -> None:
        def seek(answer: str | None) -> None:
            if answer and re.fullmatch(r"(\d{1,9}:){0,2}\d{1,9}(\.\d*)?", answer.strip()):
                parts = map(float, reversed(answer.split(":")))
                self._feed.seek(sum(part * 60**place for place, part in enumerate(parts)))
            elif answer:
                self._say(f"{answer!r} is not a time such as 90, 1:30 or 2:01:30.", is_failure=True)

        await self._ask("Seek to [[H:]M:]S:", "", seek)


async def _run_until_signalled(app: TopApp, on_signal: Callable[[int], None]) -> None:
    def end(number: int) -> None:
        on_signal(number)
        app.exit()

    for number in _ENDING_SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, end, number)
    await app.run_async()


def show_top(feed: Feed, output: Output, on_signal: Callable[[int], None]) -> None:
    """Shows the views until they end. `on_signal` learns of a signal that ended them."""
    app = TopApp(feed, output)
    try:
        asyncio.run(_run_until_signalled(app, on_signal))
    finally:
        app.stop_feed()
    if app.failure:
        raise app.failure
    if app.return_code:
        raise JtraceError("the view failed, as shown above", "please report that as a bug")
