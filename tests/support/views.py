"""The views under Textual's pilot, over made-up steps."""

import asyncio
import queue

from jtrace.model.watch.feed import Controls, Snapshot, Source
from jtrace.model.watch.watch import Watch
from jtrace.tui.app import TopApp


class ScriptedFeed:
    """It does what it is asked, and keeps a list of that."""

    def __init__(self, trace_setup, subject="a test"):
        self.source = Source(subject, trace_setup)
        self.watch = Watch(trace_setup)
        self.controls = Controls()
        self.queue = queue.Queue()
        self.latest = None

    def play(self, steps):
        for step in steps:
            self.watch.add(step)
            if not step.window.warm_up:
                self.watch.end_interval()
        self._change()

    def _change(self, **changes):
        self.controls = self.controls._replace(**changes)
        self.latest = Snapshot(self.watch.figures(), self.controls)
        self.queue.put(self.latest)

    def snapshots(self):
        for item in iter(self.queue.get, None):
            if isinstance(item, Exception):
                raise item
            yield item

    def set_interval(self, interval_s):
        self._change(interval_s=interval_s)

    def set_paused(self, is_paused):
        self._change(is_paused=is_paused)

    def open_process(self, process_id):
        self.watch.open_process(process_id)
        self._change(opened_id=process_id)

    def follow_all_zones(self, is_wanted):
        self._change(all_zones=is_wanted)

    def record(self, path):
        self._change(recording=path)

    def stop(self):
        self.queue.put(None)


class Viewer:
    def __init__(self, app, pilot, feed):
        self.app, self.pilot, self.feed = app, pilot, feed

    async def settle(self):
        await self.pilot.pause(0)
        while getattr(self.feed, "latest", None) and self.app.snapshot != self.feed.latest:
            await self.pilot.pause(0.002)
        await self.pilot.pause(0)

    async def play(self, steps):
        self.feed.play(steps)
        await self.settle()

    async def press(self, *keys):
        for key in keys:
            self.app.simulate_key(key)
            await self.settle()

    async def type(self, text):
        await self.pilot.press(*text)
        await self.settle()

    async def until(self, words):
        async with asyncio.timeout(20):
            while words not in self.text():
                await self.pilot.pause(0.005)

    async def click(self, words):
        y, line = next((y, line) for y, line in enumerate(self.lines()) if words in line)
        await self.pilot.click(offset=(line.index(words), y))
        await self.settle()

    def strips(self):
        return self.app.screen._compositor.render_strips()

    def lines(self):
        return [strip.text for strip in self.strips()]

    def text(self):
        return "\n".join(self.lines())

    def line(self, words):
        return " ".join(next(line for line in self.lines() if words in line).split())

    def names(self):
        return [row.name for row in self.app.view.table.rows]


def view(feed, scenario, size=(120, 30)):
    async def run():
        app = TopApp(feed)
        try:
            async with app.run_test(size=size) as pilot:
                await scenario(Viewer(app, pilot, feed))
        finally:
            app.stop_feed()
        return app

    return asyncio.run(run())
