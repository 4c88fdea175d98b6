"""`jtrace top`: a view of snapshots from a feed."""

import asyncio
import signal
import threading
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import ContentSwitcher, Footer, Static, Tab, Tabs

from jtrace.model.watch.feed import Feed, Snapshot
from jtrace.tui.rows import cgroup_table, process_table
from jtrace.tui.summary import summary
from jtrace.tui.table_view import TableView

_TABLES = {"processes": process_table, "cgroups": cgroup_table}


class SnapshotArrived(Message):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.snapshot = snapshot


class FeedFailed(Message):
    pass


class TopApp(App[None]):
    CSS_PATH = "app.tcss"
    TITLE = "jtrace top"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit"),
        Binding("f10,ctrl+c", "quit", show=False, priority=True),
        Binding("tab,shift+tab", "next_view", "View", priority=True),
    ]

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.failure: Exception | None = None
        self._feed = feed
        self._snapshot: Snapshot | None = None
        self._reader = threading.Thread(target=self._read_feed, name="jtrace-feed")

    def compose(self) -> ComposeResult:
        yield Static("Measuring…", id="summary", markup=False)
        tabs = Tabs(*(Tab(name.capitalize(), id=f"{name}-tab") for name in _TABLES))
        tabs.can_focus = False
        yield tabs
        yield ContentSwitcher(*map(TableView, _TABLES), initial="processes")
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._reader.start()

    def _read_feed(self) -> None:
        try:
            for snapshot in self._feed.snapshots():
                self.post_message(SnapshotArrived(snapshot))
        except Exception as error:  # raised again once the terminal is restored
            self.failure = error
            self.post_message(FeedFailed())

    def stop_feed(self) -> None:
        self._feed.stop()
        if self._reader.is_alive():
            self._reader.join()

    def on_unmount(self) -> None:
        self._feed.stop()

    def on_feed_failed(self) -> None:
        self.exit()

    @property
    def table(self) -> TableView:
        return self.query_one(f"#{self.query_one(ContentSwitcher).current}", TableView)

    def on_snapshot_arrived(self, message: SnapshotArrived) -> None:
        self._snapshot = message.snapshot
        self.query_one("#summary", Static).update(summary(message.snapshot), layout=False)
        self._fill_table()

    def _fill_table(self) -> None:
        if self._snapshot:
            self.table.show(_TABLES[str(self.table.id)](self._snapshot))

    def on_tabs_tab_activated(self, message: Tabs.TabActivated) -> None:
        self.query_one(ContentSwitcher).current = str(message.tab.id).removesuffix("-tab")
        self._fill_table()
        self.table.focus()

    def action_next_view(self) -> None:
        self.query_one(Tabs).action_next_tab()


async def _run_until_signalled(app: TopApp) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, app.exit)
    await app.run_async()


def show_top(feed: Feed) -> int:
    app = TopApp(feed)
    try:
        asyncio.run(_run_until_signalled(app))
    finally:
        app.stop_feed()
    if app.failure:
        raise app.failure
    return app.return_code or 0
