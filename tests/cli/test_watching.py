"""`attach`, `top`, `doctor` and `demo`."""

import json
import re
import signal
import subprocess

import pytest

from support.backends import on_both_backends
from support.running import (
    JTRACE,
    attached,
    by_name,
    checked,
    has_note,
    jtrace,
    release,
    script,
    started,
    trace,
)
from support.terminal import on_terminal

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.alone]


def test_attach_ends_at_the_duration_and_prints_its_table(plain_actor):
    with started(plain_actor, "burn", "60") as target:
        result = jtrace("attach", "--pid", target.pid, "--duration", "0.3")
        assert target.poll() is None
    assert result.returncode == 0
    assert result.stderr.startswith("jtrace: tracing")
    assert re.search(rf"^actor +{target.pid} ", result.stdout, re.MULTILINE)


@pytest.mark.whole_machine
@pytest.mark.noisy
def test_attach_all_covers_everything_jtrace_included(plain_actor):
    with started(*script(plain_actor, "await burn 0.2")) as worker, attached("--all") as tracer:
        release(worker)
        worker.wait()
        report = tracer.report(signal.SIGINT)
    processes = by_name(report["processes"], "pid")
    assert processes[worker.pid]["cpu_s"] == pytest.approx(0.2, abs=0.005)
    assert tracer.process.pid in processes
    assert report["energy"]["others_j"] == 0


def test_attach_shows_a_terminal_that_it_is_alive(actor):
    with (
        started(*script(actor, "repeat 9000 [ phase crunch burn 0.1 ]")) as target,
        on_terminal(JTRACE, "attach", "--pid", target.pid) as terminal,
    ):
        terminal.expect("phase crunch")
        assert re.search(rb"\d s .* W +phase crunch", terminal.output)
        terminal.type("\x03")
        assert terminal.finish() == 0
    assert b"PHASE" in terminal.output


@on_both_backends
@pytest.mark.whole_machine
def test_top_json_gives_one_report_a_line_of_what_ran(plain_actor):
    with (
        started(plain_actor, "spin") as spinner,
        started(*script(plain_actor, "say ready await")) as sleeper,
    ):
        sleeper.stdout.readline()
        result = jtrace("top", "--json", "-", "--count", "3", "--interval", "0.3")
    reports = [checked(json.loads(line)) for line in result.stdout.splitlines()]
    assert len(reports) == 3
    for report in reports:
        processes = by_name(report["processes"], "pid")
        assert 0 < processes[spinner.pid]["cpu_s"] <= report["wall_s"] + 0.02
        assert sleeper.pid not in processes


@pytest.mark.whole_machine
def test_top_json_ends_quietly_when_its_reader_does():
    with started(JTRACE, "top", "--json", "-", "--interval", "0.05", stderr=subprocess.PIPE) as top:
        top.stdout.readline()
        top.stdout.close()
        assert top.wait(30) == 0
        assert len(top.stderr.readlines()) == 1


def test_doctor_agrees_with_what_a_trace_finds(tmp_path):
    checks = by_name(
        json.loads(jtrace("doctor", "--sysfs", tmp_path, "--json", "-").stdout)["checks"]
    )
    assert all(checks[name]["ok"] for name in ("libbpf", "BTF", "tracing", "phases"))
    assert all(check["ok"] or check["remedy"] for check in checks.values())
    assert not checks["energy"]["ok"]
    assert checks["counters"]["ok"] == bool(trace("true")["total"]["counters"])


def test_a_hardware_event_is_counted_or_null_with_a_note(plain_actor):
    report = trace(plain_actor, "burn", "0.05", options=["-e", "instructions"])
    count = report["total"]["counters"]["instructions"]
    assert has_note(report, "instructions is not counted") == (count is None)
    assert count is None or count > 100_000


@on_both_backends
@pytest.mark.noisy
def test_demo_leaves_its_neighbour_out(tmp_path):
    result = jtrace("demo", "--json", tmp_path / "demo.json", "--sysfs", tmp_path)
    report = checked(json.loads((tmp_path / "demo.json").read_text()))
    phases = by_name(report["phases"])
    assert list(phases) == ["(start)", "load", "compute", "wait", "workers", "finish"]
    assert phases["compute"]["cpu_s"] == pytest.approx(0.6, rel=0.02)
    assert phases["wait"]["cpu_s"] < 0.01
    assert report["energy"]["others_j"] > 0.3 * report["energy"]["target_j"]
    assert "compute" in result.stdout
