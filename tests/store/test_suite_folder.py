"""The files of a suite: merging statistics, and removing only its own."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import pytest

from jtrace.errors import JtraceError
from jtrace.store.suite.folder import SuiteFolder, file_name
from jtrace.store.suite.stats import parse_stats, render_stats

from support.repeats import rows_of
from support.reports import AWKWARD_NAMES
from support.running import jtrace
from support.suites import SAMPLE, files_in, stats_in

NAMES = [*AWKWARD_NAMES, "no", "1e3", "0o7", "2026-01-01", "~", "a: b", " a\x85b ", "x" * 200]


def entry(real_s=1e-05):
    return {"format": 1, "ok": True, "real_s": real_s}


@pytest.fixture
def folder(tmp_path):
    return SuiteFolder(str(tmp_path), None)


def test_version_1_is_merged_into_and_compared(folder, tmp_path):
    path = Path(shutil.copy(SAMPLE, tmp_path / "stats.json"))
    folder.merge_stats("stats.json", {"O3": {"app": entry()}})
    assert stats_in(tmp_path) == json.loads(SAMPLE.read_text()) | {"O3": {"app": entry()}}
    result = jtrace("compare", f"{path}:O0", f"{path}:O2", "--json", "-")
    row = rows_of(json.loads(result.stdout))["executable", "sort_numbers", "cpu_s"]
    expected = [stats_in(tmp_path)[build]["sort_numbers"]["cpu_s"] for build in ("O0", "O2")]
    assert [row["a"], row["b"]] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["stats.json", "stats.yaml"])
def test_a_merge_replaces_only_the_same_pair(folder, name):
    folder.merge_stats(name, {"a": {"x": entry() | {"old": 1}, "y": entry()}, "b": {"x": entry()}})
    folder.merge_stats(name, {"a": {"x": entry(2)}})
    assert folder.read_stats(name) == {"a": {"x": entry(2), "y": entry()}, "b": {"x": entry()}}


@pytest.mark.parametrize("name", ["stats.json", "stats.yaml"])
def test_any_name_comes_back(name):
    stats = {build: {build: entry()} for build in NAMES}
    assert parse_stats(render_stats(stats, name), name) == stats


def test_merges_at_once_lose_nothing_and_no_reader_sees_half(tmp_path):
    def merge(build):
        for number in range(10):
            SuiteFolder(str(tmp_path), None).merge_stats("stats.json", {build: {number: entry()}})
            assert str(number) in stats_in(tmp_path)[build]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(merge, "abcd"))
    assert [len(entries) for entries in stats_in(tmp_path).values()] == [10] * 4
    assert files_in(tmp_path) == ["stats.json"]


def test_a_full_disk_leaves_the_older_file(folder, tmp_path, monkeypatch):
    def full(_fd):
        raise OSError(28, os.strerror(28))

    folder.merge_stats("stats.json", {"a": {"x": entry()}})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(JtraceError, match=r"stats\.json.*No space"):
        folder.merge_stats("stats.json", {"a": {"x": entry(2)}})
    assert (files_in(tmp_path), stats_in(tmp_path)) == (["stats.json"], {"a": {"x": entry()}})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("stats.json", '{"a": {"x": {"format": 1, "ok"'),
        ("stats.json", '{"assets": {"main.js": {"size": 5}}}'),
        ("stats.yaml", "!!python/object/apply:os.getpid []"),
    ],
)
def test_another_file_is_refused_and_never_lost(folder, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(JtraceError, match="does not hold a suite's statistics"):
        folder.read_stats(name)
    assert folder.remove_stats(()) == 0
    folder.merge_stats(name, {"a": {"x": entry()}})  # as when it appears while a suite runs
    assert folder.read_stats(name) == {"a": {"x": entry()}}
    assert [path.read_text() for path in tmp_path.glob("*.old")] == [text]


def test_cleaning_keeps_entries_that_someone_else_added(folder, tmp_path):
    theirs = {"a": {"by hand": {"ok": True, "real_s": 1}}}
    (tmp_path / "stats.json").write_text(json.dumps(theirs))
    folder.merge_stats("stats.json", {"a": {"x": entry()}, "b": {"x": entry()}})
    assert folder.remove_stats(()) == 2
    assert stats_in(tmp_path) == theirs


def test_a_changed_list_cannot_name_other_files(tmp_path):
    (inner := tmp_path / "results").mkdir()
    names = ["../a@b.jtrace", str(tmp_path / "c@d.jtrace"), "notes.txt"]
    for name in names:
        (inner / name).touch()
    (inner / ".jtrace-suite").write_text(json.dumps(dict.fromkeys(names, "a")))
    assert SuiteFolder(str(inner), None).remove_files(lambda *_: True) == 0
    assert all((inner / name).exists() for name in names)


def test_files_made_of_a_recording_go_only_when_it_is_replaced(folder, tmp_path):
    for step in ("stacks", "script"):
        folder.write("a", "x", step, lambda file: file.write(b"old"))

    def interrupted(*, has_begun):
        with folder.new_recording("a", "x") as path:
            if has_begun:
                (tmp_path / "new").touch()
                (tmp_path / "new").replace(path)
            raise KeyboardInterrupt

    for has_begun in (False, True):
        with pytest.raises(KeyboardInterrupt):
            interrupted(has_begun=has_begun)
        assert (tmp_path / "a@x.script.txt").exists() != has_begun


def test_each_pair_has_a_plain_file_name_of_its_own():
    pieces = ["", *"a@/.-\n", "%40", "é" * 60]
    parts = {first + second for first in pieces for second in pieces} - {""}
    pairs = list(product(parts, repeat=2))
    names = {file_name(*pair, "script") for pair in pairs}
    assert len(names) == len(pairs)
    for name in names:
        assert len(name.encode()) <= 255
        assert name.isprintable()
        assert "/" not in name
        assert name[0] not in ".-"
