"""A recording while it is written: its file is renamed, deleted or replaced, or the power fails."""

import os
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from jtrace.errors import JtraceError
from jtrace.store.recording import writer
from jtrace.store.recording.layout import PAGE_BYTES, Ending, Header
from jtrace.store.recording.reader import Recording

from support.running import wait_until
from support.windows import account, setup, steps, window


def seconds_in(path):
    try:
        with closing(Recording(str(path))) as recording:
            found = [each for each, _ in recording.windows(recording.start())]
    except JtraceError:
        return []
    return [each.start_ns // 10**9 for each in found if not each.is_missing]


def begun(path, **options):
    recorder = writer.Recorder(str(path), **options)
    recorder.begin(Header(setup(), "live", 1.0, "0"))
    return recorder


def add(recorder, seconds):
    windows = (window(t, t + 1, *(account(t + n, 0.1) for n in range(9))) for t in seconds)
    for step in steps(setup(), windows):
        recorder.add(step)


def remake(folder):
    shutil.rmtree(folder)
    folder.mkdir()


@pytest.mark.parametrize(
    ("change", "final"),
    [
        (lambda path: path.rename(path.with_name("kept")), "out/kept"),
        (lambda path: path.rename(path.parent.parent / "moved"), "moved"),
        (lambda path: path.parent.rename(path.parent.with_name("old")), "old/r"),
        (lambda path: path.unlink(), "out/r"),
        (lambda path: remake(path.parent), "out/r"),
    ],
)
def test_it_goes_on_wherever_its_file_goes(tmp_path, change, final):
    (path := tmp_path / "out/r").parent.mkdir()
    add(recorder := begun(path), range(20))
    wait_until(lambda: len(seconds_in(path)) == 20)
    change(path)
    add(recorder, range(20, 40))
    recorder.close(Ending(0))
    assert recorder.failure is None
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [tmp_path / final]
    assert seconds_in(tmp_path / final) == list(range(40))
    with closing(sqlite3.connect(tmp_path / final)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_file_that_has_taken_its_name_is_left_alone(tmp_path):
    add(recorder := begun(path := tmp_path / "r"), range(2))
    (other := tmp_path / "other").write_text("precious")
    other.replace(path)
    recorder.close(Ending(0))
    assert path.read_text() == "precious"
    assert "deleted while it was written" in str(recorder.failure)


def test_an_older_files_journal_is_not_applied_to_the_one_that_replaces_it(tmp_path):
    with closing(sqlite3.connect(old := tmp_path / "old")) as database:
        database.executescript("CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(99999))")
        database.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = 1")
        database.execute("UPDATE t SET x = randomblob(99999)")
        shutil.copy(old, path := tmp_path / "r")
        shutil.copy(f"{old}-journal", f"{path}-journal")
    add(recorder := begun(path, force=True), range(3))
    recorder.close(Ending(0))
    assert (recorder.failure, seconds_in(path)) == (None, [0, 1, 2])


def test_what_is_written_is_synced_in_time_and_never_by_the_loop(tmp_path, monkeypatch):
    assert writer._SYNC_AFTER_S < 60
    monkeypatch.setattr(writer, "_SYNC_AFTER_S", 0.2)
    path, syncs = tmp_path / "r", []
    monkeypatch.setattr(
        os, "fdatasync", lambda _: syncs.append((threading.current_thread(), seconds_in(path)))
    )
    add(recorder := begun(path), range(3))
    wait_until(lambda: syncs and syncs[-1][1] == [0, 1, 2])  # although no further window comes
    add(recorder, [3])
    recorder.close(Ending(0))
    assert syncs[-1][1] == [0, 1, 2, 3]
    assert threading.current_thread() not in dict(syncs)


def test_a_power_cut_keeps_all_that_was_synced_whichever_later_pages_reached_the_disk(tmp_path):
    add(recorder := begun(path := tmp_path / "r"), range(30))
    wait_until(lambda: len(seconds_in(path)) == 30)
    synced = path.read_bytes()
    add(recorder, range(30, 60))
    recorder.close(Ending(0))
    latest = path.read_bytes()
    pages = [slice(start, start + PAGE_BYTES) for start in range(0, len(latest), PAGE_BYTES)]
    older = synced.ljust(len(latest), b"\0")
    changed = [page for page in pages if older[page] != latest[page]]
    assert 4 < len(changed) < 10
    for choice in range(2 ** len(changed)):
        written = [page for index, page in enumerate(changed) if choice >> index & 1]
        path.write_bytes(b"".join((latest if p in written else older)[p] for p in pages))
        assert seconds_in(path)[:30] == list(range(30))


def test_the_one_write_that_moves_older_rows_is_synced_at_once(tmp_path, monkeypatch):
    path, syncs = tmp_path / "r", []
    monkeypatch.setattr(os, "fdatasync", lambda _: syncs.append(len(seconds_in(path))))
    add(recorder := begun(path), range(1))
    wait_until(lambda: seconds_in(path))
    add(recorder, range(1, 40))
    wait_until(lambda: syncs, timeout_s=writer._SYNC_AFTER_S / 2)
    recorder.close(Ending(0))
