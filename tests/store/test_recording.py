import json
import threading
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jtrace.errors import JtraceError
from jtrace.export.json_reader import read_report
from jtrace.export.json_report import to_dict
from jtrace.model.accounts import Account, Accounts, Process, Usage
from jtrace.model.attribute import idle_samples
from jtrace.model.settings import Setup
from jtrace.model.step import Attributor
from jtrace.model.window import Background, Span, Thread, Window
from jtrace.store.recording import writer
from jtrace.store.recording.blocks import BlockReader, BlockWriter, open_block
from jtrace.store.recording.layout import Header
from jtrace.store.recording.plain import from_plain, to_plain
from jtrace.store.recording.reader import Recording
from jtrace.workflows.playback import Playback

from support.recordings import record
from support.reports import AWKWARD_NAMES, full_trace
from support.running import assert_one_line_error, jtrace
from support.windows import PACKAGE, account, report_of, setup, steps, window

amounts = st.sampled_from([0, 1, 255, 256, 2**32, 2**64 - 1]) | st.integers(0, 2**40)
names = st.sampled_from(list(AWKWARD_NAMES))
usages = st.builds(Usage, *[amounts] * 5, st.tuples(amounts, amounts, amounts), *[amounts] * 3)
processes = st.builds(
    Process, amounts, st.none() | st.integers(1, 9), names, st.booleans(), amounts
)
accounts = st.builds(
    lambda *given, **named: Account(*given, **named),
    processes,
    names,
    names,
    usages,
    peak_rss_bytes=amounts,
    zone=st.tuples(names),
)
windows = st.builds(
    lambda **fields: Window(0, **fields),
    end_ns=amounts,
    accounts=st.lists(accounts, max_size=4).map(Accounts.of),
    background=st.tuples(st.builds(lambda usage: Background(usage), usages)),
    spans=st.tuples(st.builds(Span, amounts, names, amounts, amounts)),
    busy_ns_by_cpu=st.dictionaries(st.integers(0, 9), amounts, max_size=2),
    threads=st.tuples(st.builds(Thread, st.integers(1, 9), names)),
)


def replayed(path, **changes):
    with closing(Recording(str(path))) as recording:
        return Playback(recording, changes).report()


def busy_seconds(count):
    return [
        window(t, t + 1, *(account(pid, (t * pid % 97) / 997) for pid in range(1, 60)), joules=30)
        for t in range(count)
    ]


@settings(max_examples=15)
@given(st.lists(windows, max_size=4))
def test_windows_come_back_as_they_were(originals):
    writing, reading = BlockWriter(("cycles",)), BlockReader(("cycles",))
    for each in originals * 2:
        assert reading.window(open_block(writing.block(each, ends_interval=True))) == (each, True)


def test_so_does_every_kind_of_reading():
    trace_setup, all_steps = full_trace()
    assert from_plain(Setup, to_plain(trace_setup, with_defaults=True)) == trace_setup
    writing, reading = (kind(trace_setup.counted_events) for kind in (BlockWriter, BlockReader))
    for step in all_steps:
        block = open_block(writing.block(step.window, ends_interval=False))
        assert reading.window(block)[0] == step.window


def test_a_stream_of_new_processes_grows_neither_side():
    writing, reading = BlockWriter(()), BlockReader(())
    for t in range(100):
        brief = (account(10 * t + pid, 0.1, exited=True) for pid in range(2, 12))
        each = window(t, t + 1, account(1, 1), *brief)
        assert reading.window(open_block(writing.block(each, ends_interval=True)))[0] == each
        assert len(reading._owners) == len(writing._numbers) <= 301


def test_the_sample_of_version_1_opens_whole():
    sample = Path(__file__).with_name("recording-v1.jtrace")
    report = to_dict(replayed(sample))
    expected = json.loads(sample.with_suffix(".json").read_text())

    def within(part, whole):
        if isinstance(part, dict):
            return all(within(value, whole[key]) for key, value in part.items())
        if isinstance(part, list):
            return len(part) == len(whole) and all(map(within, part, whole))
        return part == (pytest.approx(whole) if isinstance(part, float) else whole)

    assert [key for key in expected if not within(expected[key], report[key])] == []


def test_another_idle_power_gives_what_it_would_have_given_live(tmp_path):
    seconds = [window(t, t + 1, account(1, 1), others_s=1, joules=30) for t in range(3)]
    path = record(tmp_path / "r", setup(PACKAGE), seconds)
    assert replayed(path).energy[1:5] == (90, 0, 45, 45)
    assert replayed(path, idle_w=10).energy[1:5] == (90, 30, 30, 30)
    assert replayed(path, idle_w=10, idle="share").energy.shared_idle_j == 30


def test_a_calibration_can_be_given_changed_or_taken_away(tmp_path):
    profile = str(Path(__file__).with_name("calibration-v1.json"))
    plain = setup()
    plain = plain._replace(split=plain.split._replace(plain_model=plain.power_model))
    path = record(tmp_path / "plain", plain, [window(0, 1, account(1, 1))])
    with closing(Recording(str(path))) as recording:
        calibrated = Playback(recording, {"calibration": profile}).setup
    assert replayed(path, calibration=profile).total.energy_j == 10
    path = record(tmp_path / "calibrated", calibrated, [window(0, 1, account(1, 1))])
    assert replayed(path).energy.model == "calibrated/box"
    assert (
        replayed(path, calibration="").energy
        == report_of(plain, window(0, 1, account(1, 1))).energy
    )


def test_a_recording_that_begins_late_knows_the_idle_power_that_was_learnt(tmp_path):
    earlier = Attributor(setup(PACKAGE))
    for t in range(3):
        earlier.step(window(t, t + 1, joules=8))
    busy = [window(3, 4, account(1, 1), joules=30)]
    path = record(tmp_path / "r", setup(PACKAGE), busy, idle_samples=idle_samples(earlier.state))
    assert replayed(path).energy[1:4] == (30, 8, 22)


def test_a_disk_that_hangs_ends_the_recording_and_delays_nothing(tmp_path, monkeypatch):
    recorder, released = writer.Recorder(str(tmp_path / "r")), threading.Event()
    recorder.begin(Header(setup(), "slow", 1.0, "0"))
    monkeypatch.setattr(recorder._file, "write", lambda *_: released.wait())
    for step in steps(setup(), (window(t, t + 1) for t in range(500))):
        recorder.add(step)
    assert "takes too long" in str(recorder.failure)
    assert len(recorder._waiting) < 100
    released.set()
    recorder.close()


@pytest.fixture(scope="module")
def long_recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "r"
    return record(path, setup(PACKAGE), busy_seconds(200)).read_bytes()


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        (["--from", "10", "--to", "1m"], (10, 60)),
        (["--from", "end-1m30s"], (110, 200)),
        (["--from", "150", "--to", "end"], (150, 200)),
        (["--to", "2500ms"], (0, 3)),
        (["--from", "01:01:00", "--to", "1970-01-01T00:02:00Z"], (60, 120)),
    ],
)
def test_a_part_can_be_reported(tmp_path, long_recording, monkeypatch, options, seconds):
    monkeypatch.setenv("TZ", "CET-1")
    (path := tmp_path / "r").write_bytes(long_recording)
    report = json.loads(jtrace("report", path, "--format", "json", *options).stdout)
    expected = report_of(setup(PACKAGE), *busy_seconds(200)[slice(*seconds)])
    assert (report["wall_s"], report["total"]["cpu_s"]) == (expected.wall_s, expected.total.cpu_s)
    assert "from {:.3f} to {:.3f} s".format(*seconds) in report["notes"][0]


def test_a_bad_part_is_refused(tmp_path, long_recording):
    (path := tmp_path / "r").write_bytes(long_recording)
    assert_one_line_error(jtrace("report", path, "--from", "soon"), 2, "not a time")
    assert_one_line_error(jtrace("report", path, "--from", "9", "--to", "3"), 2, "not before")
    assert_one_line_error(jtrace("report", path, "--from", "1h"), 1, "200.000 s")


def test_a_replay_neither_overwrites_its_file_nor_ignores_an_option(tmp_path, long_recording):
    (path := tmp_path / "r").write_bytes(long_recording)
    (link := tmp_path / "link").hardlink_to(path)
    assert_one_line_error(jtrace("top", "--replay", path, "--json", link), 2, "overwrite")
    assert path.read_bytes() == long_recording
    assert_one_line_error(jtrace("top", "--replay", path, "--no-zones"), 2, "live trace")


def test_a_recording_in_a_pipe_is_named_so(long_recording):
    with pytest.raises(JtraceError, match="is a recording"):
        read_report(long_recording, "-")


def test_a_time_of_day_outside_the_recording_is_pointed_out(tmp_path, long_recording, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    (path := tmp_path / "r").write_bytes(long_recording)
    result = jtrace("report", path, "--to", "01:30")
    assert result.returncode == 0
    assert "time of day outside the recording, 1970-01-01 00:00:00 to 00:03:20" in result.stderr
