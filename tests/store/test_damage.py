"""Damage to a recording costs only the stretch around it, and the reader says which that is."""

import json
import random
import re
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from jtrace.errors import JtraceError
from jtrace.export.formats import FORMATS
from jtrace.store.recording.layout import PAGE_BYTES
from jtrace.store.recording.reader import Recording
from jtrace.workflows.playback import Playback
from jtrace.workflows.replay import ReplayFeed

from support.recordings import record
from support.repeats import rows_of
from support.running import assert_one_line_error, checked, has_note, jtrace, losses
from support.stacks import SAMPLING, sample
from support.windows import PACKAGE, SECOND, account, setup, window

RELEASED = Path(__file__).with_name("recording-v1.jtrace")
LENGTH_S = 80


def second(t):
    """One process lasts, and others live for four seconds each. Every tenth block fills pages."""
    crowd = random.Random(t)
    brief = (account(100 + n, 0.1, name=f"job{n}") for n in range(t, t + 4))
    notes = {"new_cgroups": (crowd.randbytes(5000).hex(),)} if t % 10 == 5 else {}
    samples = (sample("main loop"), sample(f"main f{t // 3} leaf"))
    return window(t, t + 1, account(1, 0.5), *brief, joules=30, samples=samples, **notes)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "r.jtrace"
    return record(path, setup(PACKAGE, sampling=SAMPLING), map(second, range(LENGTH_S)))


@pytest.fixture
def path(whole, tmp_path):
    return Path(shutil.copy(whole, tmp_path))


def run_sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


def change_block(path, number, change):
    ((block,),) = run_sql(path, "SELECT data FROM windows WHERE number = ?", number)
    run_sql(path, "UPDATE windows SET data = ? WHERE number = ?", change(block), number)


def flipped(data, index=40, bit=0):
    return data[:index] + bytes([data[index] ^ 1 << bit]) + data[index + 1 :]


def reported(path, *options):
    result = jtrace("report", path, "--format", "json", *options)
    assert result.returncode == 0, result.stderr
    return checked(json.loads(result.stdout))


def missing_seconds(path, originals=tuple(map(second, range(LENGTH_S)))):  # noqa: B008
    """Checks that all else is exactly as it was, and that the notes name what is not."""
    with closing(Recording(str(path))) as recording:
        found = [each for each, _ in recording.windows(recording.start()) if not each.is_missing]
        notes = " ".join(recording.damage_notes)
        has_ending = recording.ending is not None
    kept = [each.start_ns // SECOND for each in found]
    assert found == [originals[t] for t in sorted(set(kept))]
    named = re.findall(r"from (\d+)\.000 to (\d+)\.000 s", notes)
    missing = [t for t in range(len(originals)) if t not in kept]
    assert [t for begin, end in named for t in range(int(begin), int(end))] == [
        t for t in missing if has_ending or t < kept[-1]
    ]
    return missing


def test_any_flipped_bit_costs_a_short_stretch_at_most(path):
    data, chance = path.read_bytes(), random.Random(1)
    # The file's header, and the start of each page, where SQLite has its own structures.
    places = [(index, index % 8) for index in range(0, 100, 3)] + [(63, 1), (60, 7)]
    places += [(start + chance.randrange(14), 1) for start in range(0, len(data), PAGE_BYTES)]
    places += [(chance.randrange(len(data)), chance.randrange(8)) for _ in range(50)]
    costs = []
    for index, bit in places:
        path.write_bytes(flipped(data, index, bit))
        costs.append(len(missing_seconds(path)))
    assert 0 < max(costs) <= 20
    assert sorted(costs)[len(costs) // 2] <= 1


def test_so_does_any_page_of_zeros(path):
    data = path.read_bytes()
    for start in range(0, len(data), PAGE_BYTES):
        path.write_bytes(data[:start] + bytes(PAGE_BYTES) + data[start + PAGE_BYTES :])
        assert len(missing_seconds(path)) <= 20


def test_a_file_opens_wherever_it_is_cut_off(path):
    data, lengths = path.read_bytes(), []
    ((first_block,),) = run_sql(path, "SELECT data FROM windows WHERE number = 0")
    for size in range(data.rindex(first_block) + len(first_block), len(data) + 1, 1500):
        path.write_bytes(data[:size])
        lengths.append(LENGTH_S - len(missing_seconds(path)))
    assert lengths == sorted(lengths)
    assert lengths[0] > 0
    assert lengths[-1] > LENGTH_S - 10


def rewritten(old, new):
    return lambda block: zlib.compress(zlib.decompress(block).replace(old, new))


@pytest.mark.parametrize(
    "change",
    [
        flipped,
        lambda _: "text",
        rewritten(b":30000000", b':"x"'),
        rewritten(b'"rows":5', b'"rows":4'),
    ],
)
def test_a_block_that_makes_no_sense_is_damage_too(path, change):
    change_block(path, 43, change)
    assert missing_seconds(path)[0] == 43


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda p: run_sql(p, "PRAGMA user_version = 2"), "upgrade jtrace"),
        (lambda p: run_sql(p, "PRAGMA application_id = 7"), "not a recording"),
        (lambda p: p.write_bytes(b""), "not a recording"),
        (lambda p: p.write_bytes(bytes(range(256)) * 99), "not a recording"),
        (lambda p: p.write_bytes(p.read_bytes()[:70]), "before its first window"),
        (lambda p: p.write_bytes(p.read_bytes()[: 3 * PAGE_BYTES]), "before its first window"),
    ],
)
def test_a_file_with_nothing_to_read_is_refused_and_left_alone(path, damage, words):
    damage(path)
    before = path.read_bytes()
    with pytest.raises(JtraceError, match=words):
        Recording(str(path))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.fixture
def holed(path):
    run_sql(path, "DELETE FROM windows WHERE number BETWEEN 20 AND 39")
    missing = missing_seconds(path)
    assert missing == list(range(20, 20 + len(missing)))
    return path, len(missing)


def test_a_report_leaves_the_missing_time_out_of_every_figure(holed):
    path, missing_s = holed
    report, left_s = reported(path), LENGTH_S - missing_s
    assert (report["wall_s"], report["phases"][0]["wall_s"]) == (left_s, left_s)
    assert report["total"]["cpu_s"] == pytest.approx(0.9 * left_s)
    assert report["energy"]["machine_j"] == 30 * left_s
    assert {each["watts"]["machine"] for each in report["history"]} == {30}
    edges = [(slot["start_s"], slot["end_s"]) for slot in report["timeline"]]
    assert edges == [(0, 20), (20 + missing_s, LENGTH_S)]
    assert losses(report) == {"recording_gaps": 1}
    assert has_note(report, f"damaged from 20.000 to {20 + missing_s}.000 s")

    assert losses(reported(path, "--from", 60)) == {}
    assert reported(path, "--from", 10, "--to", 30)["wall_s"] == 10
    result = jtrace("report", path, "--from", 25, "--to", 30)
    assert_one_line_error(result, 1, "no window", "damaged from 20.000")


def test_every_format_tells_of_it(holed):
    with closing(Recording(str(holed[0]))) as recording:
        report = Playback(recording, {}).report()
    texts = {name: each.render(report, "r") for name, each in FORMATS.items()}
    assert [name for name, text in texts.items() if "damaged from 20.000" not in text] == []
    events = json.loads(texts["perfetto"])["traceEvents"]
    watts = [(e["ts"], e["args"]["W"]) for e in events if e["name"] == "CPUs: machine"]
    assert watts == [(0, 30), (20 * 10**6, -1), ((20 + holed[1]) * 10**6, 30)]


def test_a_comparison_sees_no_gain_in_it(whole, holed):
    result = jtrace("compare", whole, holed[0], "--json", "-")
    document = json.loads(result.stdout)
    total = next(row for key, row in rows_of(document).items() if key[::2] == ("total", "cpu_s"))
    assert (total["a"], total["b"]) == pytest.approx((0.9, 0.9))
    assert "B: The recording is damaged from 20.000" in result.stderr
    result = jtrace("compare", whole, holed[0], "--as", "totals", "--fail-above", "cpu_s=5%")
    assert "cannot judge" in result.stderr
    assert "damaged recording" in result.stderr


def test_a_damaged_run_of_several_is_left_out(tmp_path):
    windows = [window(t, t + 1, account(1, 0.5), is_last=t % 3 == 2) for t in range(12)]
    path = record(tmp_path / "r", setup(), windows, repeats=4)
    change_block(path, 4, flipped)
    report = reported(path)
    assert (report["wall_s"], len(report["runs"])) == (3, 3)
    assert has_note(report, "damaged from 4.000 to 5.000 s")


@pytest.mark.parametrize(("length_s", "number"), [(5, 0), (20, 0), (20, 13), (300, 200)])
def test_the_names_of_a_crowd_come_back_soon(tmp_path, length_s, number):
    crowd = [account(pid, 0.01) for pid in range(1, 200)]
    windows = [window(t, t + 1, *crowd) for t in range(length_s)]
    path = record(tmp_path / "r", setup(), windows)
    change_block(path, number, flipped)
    with closing(Recording(str(path))) as recording:
        found = [each for each, _ in recording.windows(recording.start()) if not each.is_missing]
    assert 1 <= length_s - len(found) <= min(30, length_s / 5)


def test_a_replay_plays_past_it_and_to_its_damaged_end(holed):
    path, _ = holed
    change_block(path, LENGTH_S - 1, flipped)
    with closing(Recording(str(path))) as recording:
        feed = ReplayFeed(Playback(recording, {}))
        snapshots = (each for each in feed.snapshots() if each.seeking_s is None)
        next(snapshots)
        feed.seek(999)
        figures = next(snapshots).figures
        snapshots.close()
    assert {round(moment.cpu_load, 6) for moment in figures.moments} == {0.9}
    assert figures.so_far.lost["recording_gaps"] == 2
    lines = jtrace("top", "--replay", path, "--json", "-").stdout.splitlines()
    reports = [json.loads(line) for line in lines]
    assert {report["wall_s"] for report in reports} == {1}
    assert has_note(reports[20], "damaged from 20.000")


@pytest.mark.parametrize("number", range(10))
def test_a_file_of_the_first_release_loses_one_window_and_at_most_some_names(tmp_path, number):
    """It spells each name out once. Work whose name is lost must not go to another."""
    path = Path(shutil.copy(RELEASED, tmp_path))
    with closing(Recording(str(path))) as recording:
        originals = [each for each, _ in recording.windows(recording.start())]
    change_block(path, number, flipped)
    with closing(Recording(str(path))) as recording:
        found = [each for each, _ in recording.windows(recording.start()) if not each.is_missing]
        assert Playback(recording, {}).report().wall_s == 9
    del originals[number]
    for left, original in zip(found, originals, strict=True):
        assert left.accounts.packed == original.accounts.packed
        for owner, right in zip(left.accounts.owners, original.accounts.owners, strict=True):
            assert owner == right or (owner.phase == "(other)" and left.lost["recording_names"])
        assert set(left.samples) <= set(original.samples)
