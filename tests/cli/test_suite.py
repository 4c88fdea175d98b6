"""`jtrace suite`, on real programs."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from support.api import has_ended, run_python
from support.machine import NOBODY, ROOT, root_with_only
from support.rapl import Zone, drawing
from support.repeats import has_words, rows_of
from support.running import JTRACE, assert_one_line_error, jtrace, started, wait_until
from support.suites import SAMPLE, files_in, script_build, stats_in

NEEDS_KERNEL = pytest.mark.usefixtures("kernel")
DAEMON = "setsid sleep 170 & echo $! >> pids"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def suite(*arguments, exit_code=0):
    result = jtrace("suite", *arguments)
    assert result.returncode == exit_code, result.stderr
    return result


def documented(language):
    text = (ROOT / "docs/suite.md").read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def pids_in(folder):
    return (folder / "pids").read_text().split() if (folder / "pids").exists() else []


@NEEDS_KERNEL
@pytest.mark.slow
def test_the_documented_cmake_example(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("PATH", f"{Path(JTRACE).parent}:{os.environ['PATH']}")
    # Half of the runs are enough here. The Python example takes both executables.
    text = documented("sh").replace("sudo jtrace suite", "jtrace suite -x sort_numbers")
    lines = text.splitlines()
    *_, listed, table, comparison, report = (run_python(["sh", "-c", s]).stdout for s in lines)
    names = ["sort_numbers", "test_sorting"]
    assert listed.splitlines() == [f"{build}: {name}" for build in ("O0", "O2") for name in names]
    assert table.count(" ok\n") == 2
    assert "B: results/stats.json:O2 (3 runs)" in comparison
    assert "merge_sort" in report

    stats = stats_in(tmp_path / "results")
    old, new = json.loads(SAMPLE.read_text())["O0"][names[0]], stats["O0"][names[0]]
    assert old.keys() <= new.keys()
    assert old["runs"][0].keys() <= new["runs"][0].keys()
    assert all(f"`{key}`" in (ROOT / "docs/suite.md").read_text() for key in new)
    assert ("cycles" in new["counters"]) != has_words(new["notes"], "cache-misses is not sampled")
    assert "heap_sort (libsorting.so)" in Path("results", new["files"]["script"]).read_text()

    document = json.loads(run_python(["sh", "-c", f"{lines[-2]} --json -"]).stdout)
    row = rows_of(document)["executable", names[0], "cpu_s"]
    assert [row["a"], row["b"]] == pytest.approx([stats[b][names[0]]["cpu_s"] for b in stats])
    assert not has_words(document["warnings"], "interleaved")

    printed = run_python([sys.executable, "-c", documented("python")]).stdout
    assert str(names) in printed
    assert stats_in(tmp_path / "results")["O0"] == stats["O0"]
    assert stats_in(tmp_path / "results")["O2"] != stats["O2"]


@NEEDS_KERNEL
def test_failures_are_recorded_and_the_rest_go_on(tmp_path):
    scripts = {
        "crash": "ulimit -c 0; echo dying >&2; kill -SEGV $$",
        "group": "kill -KILL 0",
        "hang": f"trap '' TERM; {DAEMON}; yes >&2",
        "last": f"cat; echo noise; {DAEMON}",
    }
    build = script_build(tmp_path / "b", scripts)
    tables = [
        f"{{path = '{name}', timeout_s = {0.5 if name == 'hang' else 60}}}" for name in scripts
    ]
    Path("s.toml").write_text(f"executable = [{', '.join(tables)}]")
    result = suite("b", "-o", ".", "--file", "s.toml", "--steps", "time", exit_code=1)
    assert "jtrace: 3 of 4 executables failed" in result.stderr
    assert "noise" not in result.stdout
    entries = stats_in(tmp_path)["b"]
    assert [(entry["ok"], entry["error"]) for entry in entries.values()] == [
        (False, "exit code 139 (SIGSEGV)"),
        (False, "exit code 137 (SIGKILL)"),
        (False, "timed out after 0.5 s"),
        (True, None),
    ]
    assert (entries["crash"]["output"], entries["hang"]["real_s"]) == ("dying\n", None)
    assert len(entries["hang"]["output"]) <= 2000
    assert {has_ended(pid) for pid in pids_in(build)} == {True}


@NEEDS_KERNEL
def test_builds_take_turns_on_one_idle_figure(tmp_path):
    for name in ("a", "b"):
        script_build(tmp_path / name / "build", {"app": f'echo {name} "$@" >> log; sleep 0.05'})
    options = "--repeat", 2, "--steps", "energy", "--cwd", ".", "--args", "'x y'", "--sysfs", "sys"
    with drawing(Zone(tmp_path / "sys", "intel-rapl:0", "package-0"), lambda: 20, step_s=0.001):
        result = suite("old=a/build", "new one=b/build", "-o", "out", "--json", "-", *options)
    assert Path("log").read_text() == "a x y\nb x y\nb x y\na x y\n"
    stats = stats_in(tmp_path / "out")
    assert (list(stats), json.loads(result.stdout)) == (["old", "new one"], stats)
    runs = [run for build in stats.values() for run in build["app"]["runs"]]
    terms = [(run["energy_basis"], run["idle_w"], run["real_s"]) for run in runs]
    assert terms == [("measured", runs[0]["idle_w"], None)] * 4
    assert has_words(stats["new one"]["app"]["notes"], "first")


def test_two_suites_at_once_with_awkward_names(tmp_path):
    odd = os.fsdecode(b"-a b\xff\x1b[31m\n")
    # Each waits for the other, so that both have read the statistics before either writes.
    meet = 'touch "../$1"; until [ -e ../x -a -e ../y ]; do sleep 0.01; done'
    script_build(tmp_path / "b", {odd: meet})
    command = JTRACE, "suite", "-o", "out", "--steps", "test", "--format", "yaml", "--args"
    with started(*command, "x", "no=b") as first, started(*command, "y", "1:0=b") as second:
        tables = [each.communicate(timeout=120)[0] for each in (first, second)]
    assert all("-a b\\xff\\x1b[31m\\n" in table for table in tables)
    stats = yaml.safe_load(Path("out/stats.yaml").read_text())
    assert {build: list(entries) for build, entries in stats.items()} == {
        build: ["-a b\\xff\x1b[31m\n"] for build in ("no", "1:0")
    }
    assert files_in(tmp_path / "out") == ["stats.yaml"]


@NEEDS_KERNEL
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_suite_leaves_no_process(tmp_path, number):
    second_hangs = f"[ -e ran ] || exec touch ran; {DAEMON}; echo $$ >> pids; exec sleep 170"
    build = script_build(tmp_path / "b", {"app": second_hangs, "later": ""})
    Path("stats.json").write_text(json.dumps({"b": {"later": {"ok": True}}}))
    command = JTRACE, "suite", "b", "-o", ".", "--steps", "time", "--repeat", 2
    with started(*command, stderr=subprocess.PIPE) as process:
        wait_until(lambda: len(pids_in(build)) == 2, 100)
        os.killpg(process.pid, number)
        table, errors = process.communicate(timeout=120)
    wait_until(lambda: all(map(has_ended, pids_in(build))))
    assert "Traceback" not in errors
    entries = stats_in(tmp_path)["b"]
    assert entries["later"] == {"ok": True}
    if number == signal.SIGINT:
        assert (process.returncode, table.split()[-1]) == (130, "stopped")
        assert (entries["app"]["ok"], len(entries["app"]["runs"])) == (False, 1)


@NEEDS_KERNEL
@pytest.mark.slow
def test_under_sudo_all_is_the_users_and_clean_takes_only_the_suites(public_folder, monkeypatch):
    os.chown(home := Path(tempfile.mkdtemp(dir=public_folder)), NOBODY, NOBODY)
    build, out = script_build(home / "b", {"app": "id -u >> ../ids"}), home / "new/out"
    monkeypatch.setenv("SUDO_UID", str(NOBODY))
    monkeypatch.setenv("SUDO_GID", str(NOBODY))
    suite(build, "-o", out)
    suite(f"other={build}", "-o", out, "--steps", "stacks", "--format", "yaml")
    assert_one_line_error(jtrace("suite", build, "-o", "roots"), 1, "--use-root")
    assert (home / "ids").read_text().split() == [str(NOBODY)] * 4
    written = [out.parent, out, *out.iterdir()]
    assert {path.stat().st_uid for path in written} == {NOBODY}

    (out / "b@mine.jtrace").touch()
    result = suite("--clean", "-o", out, "b")
    assert result.stderr == "jtrace: removed 3 files, and the statistics of 1 executable\n"
    assert files_in(out) == [".jtrace-suite", "b@mine.jtrace", "other@app.jtrace", "stats.yaml"]
    suite("--clean", "-o", out)
    assert files_in(out) == ["b@mine.jtrace"]


@NEEDS_KERNEL
def test_without_privilege_the_older_figures_stay(tmp_path):
    script_build(tmp_path / "b", {"app": ""})
    Path("stats.json").write_text(older := json.dumps({"b": {"app": {"ok": True, "real_s": 1}}}))
    command = [*root_with_only(), JTRACE, "suite", "b", "-o", "."]
    command += ["--steps", "time,stacks"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert re.fullmatch("jtrace: .*root.*", result.stderr.splitlines()[-1])
    assert Path("stats.json").read_text() == older


def test_list_shows_what_would_run_and_runs_nothing(tmp_path):
    script_build(tmp_path / "b", {"a b": "touch ran", "c": "touch ran"})
    assert suite("b/", "--list").stdout == "b: 'a b'\nb: c\n"
    result = suite("x=b", "--list", "-x", "b/c", "--args=-n 'd e'", "--cwd", "/")
    assert result.stdout == "x: c -n 'd e'  (in /)\n"
    assert (files_in(tmp_path), files_in(tmp_path / "b")) == (["b"], ["a b", "c"])


@pytest.mark.parametrize(
    ("arguments", "exit_code", "words"),
    [
        ("b", 2, "add -o DIR"),
        ("b other/b -o out", 2, "2 builds are named 'b'; name them"),
        ("b -o out -x absent", 2, "no build has the executable 'absent'"),
        ("b -o out --steps tiem", 2, "'tiem' is none of test, time"),
        ("b -o out --steps script --skip stacks", 2, "no step is left"),
        ("b -o out --json out/stats.json", 2, "merges into"),
        ("b -o b/app", 1, "Not a directory"),
        ("b -o other --archive", 1, "does not hold a suite's statistics"),
    ],
)
def test_bad_usage_runs_nothing(tmp_path, arguments, exit_code, words):
    for folder in ("b", "other/b"):
        script_build(tmp_path / folder, {"app": f"touch {tmp_path}/ran"})
    Path("other/stats.json").write_text("[]")
    assert_one_line_error(jtrace("suite", *arguments.split()), exit_code, words)
    assert files_in(tmp_path) == ["b", "other"]
