from contextlib import closing, contextmanager

import pytest

from jtrace.store.recording.reader import Recording
from jtrace.workflows.playback import Playback
from jtrace.workflows.replay import ReplayFeed

from support.recordings import record
from support.views import view
from support.windows import PACKAGE, account, report_of, setup, window

SECONDS = [
    window(
        t,
        t + 1,
        account(1, 0.5, zone=("z",)),
        account(t + 2, t % 7 / 20, name="job", exited=True),
        joules=20 + t % 7,
    )
    for t in range(400)
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return record(tmp_path_factory.mktemp("replay") / "r", setup(PACKAGE), SECONDS)


@contextmanager
def feed_of(path):
    with closing(Recording(str(path))) as recording:
        yield ReplayFeed(Playback(recording, {}))


def test_any_way_to_a_time_gives_the_same_figures(path):
    with feed_of(path) as feed:
        snapshots = (each for each in feed.snapshots() if each.seeking_s is None)
        next(snapshots)
        for move, amount, at in (
            (feed.step, 2, 3),
            (feed.seek, 390, 390),
            (feed.step, -1, 389),
            (feed.seek, 200.5, 201),
            (feed.seek, 230, 230),
            (feed.seek, -5, 1),
            (feed.step, -1, 1),
            (feed.seek, 999, 400),
        ):
            move(amount)
            figures = next(snapshots).figures
            assert figures.so_far[:9] == report_of(setup(PACKAGE), *SECONDS[:at])[:9]
            assert (figures.moments[-1].end_s, figures.latest.wall_s) == (at, 1)
            assert figures.brief_names >= {"job"}
        assert len(feed._checkpoints) > 3


def test_playing_pausing_stepping_and_seeking(path):
    async def scenario(viewer):
        await viewer.until("at 0:02.0")
        await viewer.press("space")
        await viewer.until("PAUSED")
        await viewer.press("s")
        await viewer.type("1:30")
        await viewer.press("enter")
        await viewer.until("at 1:30.0")
        for key, time in (
            ("right", "1:31"),
            ("left", "1:30"),
            ("shift+right", "1:50"),
            ("shift+left", "1:30"),
        ):
            await viewer.press(key)
            await viewer.until(f"at {time}.0")
        await viewer.press("right_square_bracket", "right_square_bracket", "right")
        await viewer.until("at 1:35.0")
        await viewer.press("enter")
        await viewer.until("  z  ")  # its zones, from before it was opened
        await viewer.press("escape", "r")
        await viewer.pilot.click("#position", offset=(112, 0))
        await viewer.until("at 6:40.0")
        await viewer.press("space")
        await viewer.until("at 0:0")
        await viewer.press("s")
        await viewer.type("x")
        await viewer.press("enter")
        await viewer.until("is not a time")

    with feed_of(path) as feed:
        view(feed, scenario)
