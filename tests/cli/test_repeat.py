"""`run --repeat` and `compare --run`, on real programs."""

import json
import shlex
import shutil
import signal
import subprocess

import pytest

from support.machine import NOBODY
from support.rapl import Zone, drawing
from support.repeats import has_words, rows_of, stored
from support.running import (
    JTRACE,
    assert_one_line_error,
    by_name,
    checked,
    has_note,
    jtrace,
    near,
    script,
    started,
    trace,
)
from support.terminal import on_terminal

pytestmark = pytest.mark.usefixtures("kernel")


def report_of(recording):
    return json.loads(jtrace("report", recording, "--format", "json").stdout)


def after_runs(count, action):
    """A script that counts its runs in the working folder."""
    return f"echo >> log; [ $(wc -l < log) -le {count} ] || {{ {action}; }}"


@pytest.mark.noisy
def test_runs_statistics_and_recording_share_one_idle_figure(zoned_actor, tmp_path):
    recording, sysfs = tmp_path / "runs.jtrace", tmp_path / "sys"
    command = script(zoned_actor, "phase work zone step [ burn 0.03 ]")
    options = "--repeat", 3, "-o", recording, "--sysfs", sysfs
    with drawing(Zone(sysfs, "intel-rapl:0", "package-0"), lambda: 20, step_s=0.001):
        report = trace(*command, options=options)
    runs = report["runs"]
    assert [by_name(run["phases"])["work"]["cpu_s"] for run in runs] == [near(0.03)] * 3
    assert [run["zones"][0]["path"] for run in runs] == [["step"]] * 3
    assert report["total"] == sorted(runs, key=lambda run: run["wall_s"])[1]["total"]
    terms = {(run["energy"]["basis"], run["energy"]["idle_w"]) for run in runs}
    assert terms == {("measured", report["energy"]["idle_w"])}
    assert report["energy"]["idle_source"] != "given"
    mean = next(s for s in report["statistics"] if (s["name"], s["metric"]) == ("work", "cpu_s"))
    assert mean["interval"][0] <= mean["mean"] == near(0.03)

    assert report_of(recording) == report
    (tmp_path / "runs.json").write_text(json.dumps(report))
    assert "3 RUNS" in jtrace("report", tmp_path / "runs.json").stdout
    document = json.loads(
        jtrace("compare", recording, tmp_path / "runs.json", "--json", "-").stdout
    )
    step = rows_of(document)["zone", "step", "cpu_s"]
    assert (step["ratio"], step["significant"]) == (1, False)
    assert_one_line_error(jtrace("report", recording, "--to", "1"), 1, "repeated runs")


def test_a_failing_run_ends_the_repeats_and_is_the_one_reported(tmp_path):
    options = "--repeat", 5, "--warmup", 1, "-o", "runs.jtrace"
    (tmp_path / "input").write_text("line\n")
    with open(tmp_path / "input") as stdin:
        command = "sh", "-c", "cat >> seen; " + after_runs(2, "exit 7")
        report = trace(*command, options=options, exit_code=7, cwd=tmp_path, stdin=stdin)
    assert (tmp_path / "seen").read_text() == "line\n" * 3
    assert (report["exit_code"], len(report["runs"])) == (7, 1)
    assert has_note(report, "run 2 of 5, which failed")
    assert report_of(tmp_path / "runs.jtrace") == report


def test_a_failing_warmup_is_reported():
    report = trace("false", options=("--repeat", 5, "--warmup", 2), exit_code=1)
    assert (report["runs"], has_note(report, "warm-up run, which failed")) == ([], True)


def test_ctrl_c_keeps_the_finished_runs_even_if_the_command_swallows_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "trap 'exit 0' INT; " + after_runs(1, "echo wait''ing; read line")
    options = "--repeat", 9, "--json", "runs.json", "-o", "runs.jtrace"
    with on_terminal(JTRACE, "run", *options, "--", "sh", "-c", command) as terminal:
        terminal.expect("waiting")
        terminal.type("\x03")
        assert terminal.finish() == -signal.SIGINT
    assert b"[##----------------------] run 2 of 9" in terminal.output
    report = checked(json.loads((tmp_path / "runs.json").read_text()))
    assert (len(report["runs"]), has_note(report, "ended early, after 1 of 9")) == (1, True)
    assert report_of("runs.jtrace") == report


def test_bad_usage_is_refused():
    assert_one_line_error(jtrace("run", "--repeat", 2, "--tui", "--", "true"), 2, "--tui")
    assert_one_line_error(jtrace("run", "--repeat", 1001, "--", "true"), 2, "1 to 1,000")
    assert_one_line_error(jtrace("compare", "--run", "./absent", "true"), 1, "not found")


@pytest.mark.noisy
def test_two_commands_take_turns_as_the_invoking_user(actor, public_folder, monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(NOBODY))
    folder = public_folder / "turns"
    folder.mkdir()
    folder.chmod(0o777)
    a, b = (
        f"echo {letter}$(id -u) | tee -a order; {shlex.quote(str(actor))} phase work burn {cpu_s}"
        for letter, cpu_s in (("A", 0.01), ("B", 0.08))
    )
    options = "--repeat", 3, "--warmup", 0, "--fail-above", "cpu_s=50%", "--html", "page.html"
    result = jtrace("compare", *options, "--json", "-", "--run", a, b, cwd=folder)
    assert result.returncode == 3, result.stderr
    assert (folder / "order").read_text().split() == [f"{letter}{NOBODY}" for letter in "ABBABA"]
    assert (folder / "page.html").stat().st_uid == NOBODY
    document = json.loads(result.stdout)
    work = rows_of(document)["phase", "work", "cpu_s"]
    assert (work["a"], work["b"]) == (near(0.01), near(0.08))
    assert not has_words(document["warnings"], "interleaved")


def test_the_function_that_got_slower_is_found_in_a_program_of_another_name(build, tmp_path):
    program = build("hot_functions", "-fno-omit-frame-pointer")
    for name in ("old", "new"):
        shutil.copy(program, tmp_path / name)
    options = "--stacks", "--repeat", 1, "--warmup", 0, "--json", "-"
    result = jtrace("compare", *options, "--run", "./old 0.05", "./new 0.2", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    rows = rows_of(json.loads(result.stdout))
    heavy = rows["function", "heavy", "cpu_s"]
    assert (heavy["a"], heavy["b"]) == pytest.approx((0.0375, 0.15), rel=0.35)
    own = [row for (_, _, metric), row in rows.items() if metric == "self_cpu_s"]
    assert sum(row["b"] or 0 for row in own) == pytest.approx(rows["total", "total", "cpu_s"]["b"])


@pytest.mark.slow
def test_builds_of_a_real_suite_compare_down_to_their_functions(build, tmp_path):
    for name, cpu_s in (("base", 0.04), ("change", 0.16)):
        (tmp_path / name).mkdir()
        (app := tmp_path / name / "app").write_text(
            f"#!/bin/sh\nexec {build('hot_functions', '-fno-omit-frame-pointer')} {cpu_s}\n"
        )
        app.chmod(0o755)
    options = "-x", "app", "--steps", "time,energy,stacks", "-o", "out"
    assert jtrace("suite", "base", "change", *options, cwd=tmp_path).returncode == 0
    path = tmp_path / "out" / "stats.json"
    comparison, rows = stored(f"{path}:base", f"{path}:change")
    for key in (("executable", "app", "cpu_s"), ("total", "total", "energy_j")):
        assert rows[key].ratio == pytest.approx(4, rel=0.5)
    assert rows["function", "heavy", "cpu_s"].b == pytest.approx(0.12, rel=0.35)
    assert has_words(comparison.warnings, "jtrace suite --repeat")
    copy = shutil.copy(path, path.with_name("earlier.json"))
    comparison, rows = stored(f"{copy}:base", f"{path}:change")
    assert ("function", "heavy", "cpu_s") not in rows
    assert has_words(comparison.warnings, "Functions are not compared")


@pytest.mark.parametrize(
    ("action", "exit_code"), [("exit 5", 1), ("echo >&2; sleep 99 & wait", 143)]
)
def test_the_finished_rounds_outlive_a_failure_or_a_signal(tmp_path, action, exit_code):
    options = "--warmup", 0, "--json", "out.json", "--fail-above", "cpu_s=1%"
    command = JTRACE, "compare", *options, "--run", "true", after_runs(1, action)
    with started(*command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        first_line = process.stderr.readline()
        if exit_code != 1:
            process.send_signal(signal.SIGTERM)
        assert process.wait() == exit_code
    assert ("exited with 5 in run 2" in first_line) == (exit_code == 1)
    document = json.loads((tmp_path / "out.json").read_text())
    assert (document["b"]["samples"], document["limits"]) == (1, [])
    assert has_words(document["warnings"], "after 1 of 10 rounds")
