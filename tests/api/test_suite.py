"""`jtrace.Suite`, on real programs."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

from jtrace import JtraceError, Suite

from support.suites import files_in, script_build, stats_in

NEEDS_KERNEL = pytest.mark.usefixtures("kernel")
FIGURES = ("real_s", "user_s", "kernel_s", "energy_j")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def known(entry):
    return [key for key in (*FIGURES, "counters") if entry[key] not in (None, {})]


@NEEDS_KERNEL
def test_profile_all_returns_those_that_passed_and_cleanup_takes_only_its_own(tmp_path):
    build = script_build(tmp_path / "my build", {"bad": "exit 3", "bin/a b": "pwd >> ran"})
    (work := tmp_path / "work").mkdir()
    news = []
    suite = Suite(build_dir=build, executables=None, progress=news.append)
    assert suite.profile_all(working_directory=work) == ["bin/a b"]
    assert (work / "ran").read_text() == f"{work}\n" * 3
    assert [str(each) for each in news[:3]] == [
        "my build: bad: test",
        "my build: bad: test failed: exit code 3",
        "my build: bin/a b: test",
    ]
    bad, good = suite.stats.values()
    assert (bad["ok"], bad["exit_code"], known(bad)) == (False, 3, [])
    assert (good["ok"], known(good)) == (True, [*FIGURES, "counters"])
    getters = suite.get_record_filename, suite.get_script_filename, suite.get_archive_filename
    assert {get("bin/a b") for get in getters} == {
        str(tmp_path / name) for name in good["files"].values() if (tmp_path / name).is_file()
    }

    assert suite.save_stats() == str(tmp_path / "stats.json")
    assert stats_in(tmp_path) == {"my build": suite.stats}
    assert yaml.safe_load(Path(suite.save_stats(format="yaml")).read_text()) == stats_in(tmp_path)
    (tmp_path / "my build@mine.jtrace").touch()
    for _ in range(2):
        suite.cleanup()
    kept = ["my build", "my build@mine.jtrace", "stats.json", "stats.yaml", "work"]
    assert files_in(tmp_path) == kept


@NEEDS_KERNEL
@pytest.mark.parametrize(
    ("switch", "steps", "figures"),
    [
        ("test_executable", ["test"], []),
        ("execution_time", ["time", "energy"], [*FIGURES]),
        ("stat_collect", ["counters"], ["counters"]),
        ("record_collect", ["stacks", "script", "archive"], []),
    ],
)
def test_each_switch_alone_takes_one_run(tmp_path, switch, steps, figures):
    suite = Suite(script_build(tmp_path / "b", {"app": "echo >> ran"}))
    off = dict.fromkeys(("test_executable", "execution_time", "stat_collect", "record_collect"))
    assert suite.profile_all("", **off | {switch: True}) == ["app"]
    assert (tmp_path / "b/ran").read_text() == "\n"
    assert suite.stats["app"]["steps"] == dict.fromkeys(steps, True)
    assert known(suite.stats["app"]) == figures
    assert (files_in(tmp_path) != ["b"]) == (switch == "record_collect")


@NEEDS_KERNEL
def test_steps_called_alone_add_to_one_entry(plain_actor, tmp_path):
    shutil.copy(plain_actor, tmp_path)
    listed = [{"path": "actor", "args": "burn 0.1 sleep 0.1 touch 96"}]
    suite = Suite(tmp_path, listed, output_dir="out")
    assert suite.perf_script("actor") is False
    assert suite.execution_time(tmp_path / "actor") is True
    timed = suite.stats["actor"]
    assert 0.1 <= timed["cpu_s"] <= timed["real_s"] - 0.095
    assert timed["user_s"] + timed["kernel_s"] == pytest.approx(timed["cpu_s"])

    assert suite.perf_stat_collect("./actor", tmp_path) is True
    assert suite.perf_record_collect("actor", events=["page-faults"]) is True
    assert suite.perf_script("actor") is True
    entry = suite.stats["actor"]
    assert (entry["ok"], entry["real_s"]) == (True, timed["real_s"])
    assert entry["counters"]["task-clock"] >= 0.1e9
    assert entry["counters"]["page-faults"] > 0
    assert None not in entry["counters"].values()
    text = Path(suite.get_script_filename("actor")).read_text()
    events = {line.split()[-1] for line in text.splitlines() if line.startswith("actor")}
    assert events in ({"cycles:", "page-faults:"}, {"cpu-clock:", "page-faults:"})
    with tarfile.open(suite.get_archive_filename("actor")) as archive:
        kept = [archive.extractfile(member).read() for member in archive if member.isfile()]
    assert plain_actor.read_bytes() in kept

    os.remove(suite.get_script_filename("actor"))
    assert Suite(tmp_path, output_dir="out").perf_script(suite.get_record_filename("actor"))
    assert Path(suite.get_script_filename("actor")).read_text() == text


@NEEDS_KERNEL
def test_time_in_the_kernel_is_told_from_the_users(tmp_path):
    args = "if=/dev/urandom of=/dev/null bs=1M count=30"
    suite = Suite(tmp_path, [{"name": "dd", "path": shutil.which("dd"), "args": args}])
    assert suite.execution_time("dd")
    assert suite.stats["dd"]["kernel_s"] > 2 * suite.stats["dd"]["user_s"]


def test_saving_again_replaces_the_older_verdict(tmp_path):
    name = os.fsdecode(b"odd \xff")
    for text, passes in (("echo why; exit 1", False), ("", True)):
        suite = Suite(script_build(tmp_path / name, {name: text}))
        assert suite.executables == ["odd \\xff"]
        assert suite.test_executable("odd \\xff") is passes
        path = suite.save_stats("deep/figures.json")
        entry = json.loads(Path(path).read_text())["odd \\xff"]["odd \\xff"]
        assert (entry["ok"], entry.get("output")) == (passes, None if passes else "why\n")
    assert suite.test_executable("absent") is False
    assert suite.stats["absent"]["exit_code"] == 127


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Suite("absent"), "is not a folder"),
        (lambda: Suite(".", [5]), "the path of executable 1 cannot be 5"),
        (lambda: Suite(".", ["\ud800"]), "the path of executable 1"),
        (lambda: Suite(".", progress="yes"), "give a function"),
        (lambda: Suite(".", repeat=0), "repeat cannot be 0"),
        (lambda: Suite(".").profile_all(), "has no executable"),
        (lambda: Suite(".", ["a"]).profile_all("absent"), "working_directory"),
        (lambda: Suite(".", ["a"]).profile_all(events=["typo"]), "unknown event 'typo'"),
        (lambda: Suite(".").save_stats(format="pickle"), '"json" or "yaml"'),
    ],
)
def test_a_bad_argument_is_refused(tmp_path, call, words):
    with pytest.raises(JtraceError, match=words):
        call()
    assert files_in(tmp_path) == []
