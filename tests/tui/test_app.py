import asyncio
import queue

from jtrace.model.feed import Snapshot
from jtrace.tui.app import TopApp

from support.windows import account, report_of, setup, window

EARLIER = window(0, 1, account(10, 0.9, name="sleeper", cgroup="/old", peak_rss_bytes=9 << 30))
RUNNING = (
    account(20, 0.5, name="alpha", cgroup="/web", phase="serve"),
    account(30, 0.2, name="zeta", cgroup="/web"),
)


def snapshot(*accounts):
    latest = window(1, 2, *accounts)
    return Snapshot(report_of(setup(), latest), report_of(setup(), EARLIER, latest))


class ScriptedFeed:
    def __init__(self):
        self.queue = queue.Queue()

    def snapshots(self):
        for item in iter(self.queue.get, None):
            if isinstance(item, Exception):
                raise item
            yield item

    def stop(self):
        self.queue.put(None)


class Viewer:
    def __init__(self, app, pilot, feed):
        self.app, self.pilot, self.feed = app, pilot, feed

    async def show(self, *accounts):
        self.feed.queue.put(shown := snapshot(*accounts))
        while self.app._snapshot is not shown:
            await self.pilot.pause(0.01)
        await self.pilot.pause()

    def lines(self):
        return [self.app.table.render_line(y).text for y in range(self.app.table.size.height)]

    def column(self, index):
        return [line.split()[index] for line in self.lines()[1:] if line.strip()]

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()


def watch(scenario, size=(120, 30)):
    async def run():
        feed = ScriptedFeed()
        app = TopApp(feed)
        async with app.run_test(size=size) as pilot:
            await scenario(Viewer(app, pilot, feed))
        app.stop_feed()
        return app

    return asyncio.run(run())


def test_processes_show_rates_totals_and_estimates():
    async def scenario(viewer):
        await viewer.show(*RUNNING)
        assert viewer.column(1) == ["alpha", "zeta", "sleeper"]
        assert viewer.lines()[1].split()[:7] == ["20", "alpha", "~2.00", "W", "~2.00", "J", "50.0%"]
        assert viewer.lines()[1].split()[-2:] == ["serve", "/web"]
        assert "estimated" in str(viewer.app.query_one("#summary").content)

    watch(scenario)


def test_sorting_by_key_and_by_mouse():
    async def scenario(viewer):
        await viewer.show(*RUNNING)
        for keys, first in (
            ("I", "sleeper"),
            ("P", "alpha"),
            ("M", "sleeper"),
            ("PE", "sleeper"),
            ("<", "alpha"),
            ("<I", "zeta"),
            (">", "alpha"),
        ):
            await viewer.press(*keys)
            assert viewer.column(1)[0] == first, keys
        await viewer.pilot.click("#processes", offset=(3, 0))
        assert viewer.column(0) == ["30", "20", "10"]
        await viewer.pilot.click("#processes", offset=(3, 0))
        assert viewer.column(0) == ["10", "20", "30"]

    watch(scenario)


def test_tab_shows_cgroups():
    async def scenario(viewer):
        await viewer.show(*RUNNING)
        await viewer.press("tab")
        assert viewer.column(0) == ["/web", "/old"]
        assert "70.0%" in viewer.lines()[1]
        await viewer.press("I")
        assert viewer.column(0) == ["/old", "/web"]

    watch(scenario)


def test_the_selection_stays_on_its_process_and_scrolls_into_view():
    async def scenario(viewer):
        await viewer.show(*RUNNING)
        await viewer.press("down", "down")
        await viewer.show(
            account(30, 0.9, name="zeta"), *(account(100 + n, 0.01) for n in range(99))
        )
        assert viewer.app.table._selected == 0
        await viewer.press("end")
        assert viewer.column(1)[-1] == "sleeper"

    watch(scenario)


def test_a_small_terminal_keeps_the_main_columns_and_names_stay_text():
    async def scenario(viewer):
        await viewer.show(account(5, 1, name="[b]\x1b[31m名"))
        assert viewer.lines()[0].split()[:5] == ["PID", "NAME", "POWER", "ENERGY", "CPU▼"]
        assert viewer.column(1)[0] == "[b]\\x1b[31m名"
        await viewer.pilot.resize_terminal(200, 60)
        await viewer.pilot.pause()
        assert "CGROUP" in viewer.lines()[0]

    watch(scenario, size=(80, 24))


def test_a_failing_feed_ends_the_app_with_its_error():
    failure = OSError("gone")

    async def scenario(viewer):
        viewer.feed.queue.put(failure)
        while viewer.app.is_running and viewer.app.return_code is None:
            await asyncio.sleep(0.01)

    assert watch(scenario).failure is failure
