"""Meters through whole traces."""

import json
import os
import subprocess
import sys
import time
from datetime import datetime

import psutil
import pytest

from jtrace import Profiler

from support.meters import battery, cpufreq, hwmon, reply, smart_plug
from support.running import (
    JTRACE,
    assert_one_line_error,
    by_name,
    checked,
    has_note,
    jtrace,
    started,
    trace,
    wait_until,
)

TWO_PHASES = ["sh", "-c", "echo __A__; sleep 0.4; echo __B__; sleep 0.2"]


@pytest.fixture
def sysfs(tmp_path):
    hwmon(tmp_path, 0, name="power_meter", power1_average=150_000_000)
    hwmon(tmp_path, 1, name="coretemp", temp1_input=45_000)
    battery(tmp_path, power_now=9_000_000)
    cpufreq(tmp_path, 0, 2_000_000)
    return tmp_path


def test_every_kind_reports_by_phase_and_a_hung_one_costs_only_itself(kernel, sysfs):
    hung = hwmon(sysfs, 2, name="hung\x1b[2J")
    for name in ("power1_input", "temp1_input"):
        os.mkfifo(hung / name)
    with smart_plug(reply('{"meters": [{"power": 60}]}')) as (host, _):
        options = ["--meter-url", f"http://me:sesame@{host}/?key=sesame", "--tokens"]
        options += ["-D", "meter.field=meters.0.power", "--sysfs", sysfs, "--json", "-"]
        result = jtrace("run", *options, "--", *TWO_PHASES)
    report = checked(json.loads(result.stdout.splitlines()[-1]))
    meters, phases = by_name(report["meters"]), by_name(report["phases"])
    for name, power_w in {"wall": 60, "BAT0": 9, "power_meter/power1": 150}.items():
        assert meters[name]["joules"] == pytest.approx(power_w * report["wall_s"], abs=1e-5)
        by_phase = {row["name"]: row["joules"] for row in meters[name]["phases"]}
        expected = {phase: power_w * row["wall_s"] for phase, row in phases.items()}
        assert by_phase == pytest.approx(expected, abs=1e-5)
        assert f"Energy of {meters[name]['scope']}, by the meter {name}: " in result.stderr
    assert meters["hung\x1b[2J/power1"]["joules"] is None
    assert has_note(report, "has no figures")
    assert has_note(report, "slow or hung")
    assert report["temperatures"] == [{"name": "coretemp", "min_c": 45, "mean_c": 45, "max_c": 45}]
    assert report["cpu_frequency"] == {"min_hz": 2e9, "mean_hz": 2e9, "max_hz": 2e9}
    assert report["energy"]["basis"] == "estimated"
    assert "sesame" not in result.stdout + result.stderr
    assert "\x1b" not in result.stderr


@pytest.mark.noisy
def test_a_log_joins_a_real_trace(kernel, tmp_path):
    report = trace(*TWO_PHASES, options=["--tokens", "--sysfs", tmp_path])
    assert (report["meters"], report["temperatures"], report["cpu_frequency"]) == ([], [], None)
    start_s = datetime.fromisoformat(report["started_at"]).timestamp()
    (second,) = (slot for slot in report["timeline"] if "B" in slot["phases"])
    times_s = [step / 1000 for step in range(-5, round(report["wall_s"] * 1000) + 5)]
    rows = (f"{start_s + s:.3f},{100 if s > second['start_s'] else 20}\n" for s in times_s)
    (tmp_path / "log.csv").write_text("".join(rows))
    options = ["--meter-log", tmp_path / "log.csv", "--format", "json"]
    result = jtrace("report", "-", *options, input=json.dumps(report))
    phases = by_name(json.loads(result.stdout)["meters"][0]["phases"])
    assert [phases[name]["mean_w"] for name in "AB"] == pytest.approx([20, 100], rel=0.01)


@pytest.mark.whole_machine
def test_each_interval_of_top_has_its_own_joules(kernel, sysfs):
    options = ["--interval", "0.2", "--count", "3", "--sysfs", sysfs]
    lines = jtrace("top", "--json", "-", *options).stdout.splitlines()
    assert len(lines) == 3
    for report in map(json.loads, lines[1:]):
        joules = by_name(report["meters"])["BAT0"]["joules"]
        assert joules == pytest.approx(9 * report["wall_s"], abs=1e-5)
        assert report["temperatures"][0]["mean_c"] == 45


def test_a_machine_with_no_meters_loads_no_code_for_them(kernel, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "jtrace", "run", "--sysfs", tmp_path]
    imports = subprocess.run([*command, "--", "true"], capture_output=True, text=True).stderr
    assert "jtrace.sensors.meter_set" in imports
    for module in ("sensors.polling", "sensors.battery", "sensors.meter_log", "http.client"):
        assert module not in imports


def test_the_command_is_the_invoking_users_and_not_the_target(kernel, tmp_path):
    environment = {**os.environ, "SUDO_UID": "4242", "SUDO_GID": "4242"}
    options = ["--meter-command", "id -u # sesame", "--meter-interval", "0.05"]
    report = trace("sleep", "0.6", options=options, env=environment, cwd="/")
    assert by_name(report["meters"])["wall"]["mean_w"] == 4242
    assert [process["name"] for process in report["processes"]] == ["sleep"]
    assert "sesame" not in json.dumps(report)


def test_the_command_is_no_part_of_a_session(kernel, tmp_path):
    define = {"meter.command": "expr 30", "meter.interval": 0.05, "sysfs": tmp_path}
    with Profiler(["perf"], define=define).session() as session:
        time.sleep(0.6)
    report = session.report.to_dict()
    assert report["meters"][0]["mean_w"] == 30
    assert [process["pid"] for process in report["processes"]] == [os.getpid()]


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_nothing_that_the_command_started_outlives_jtrace(kernel, ending):
    command = "trap '' HUP TERM; (setsid tail -f /dev/null &); sleep 100 | cat"
    with started(JTRACE, "run", "--meter-command", command, "--", "sleep", "100") as process:

        def family():
            return psutil.Process(process.pid).children(recursive=True)

        def names():
            try:
                return {member.name() for member in family()}
            except psutil.NoSuchProcess:
                return set()

        wait_until(lambda: {"tail", "cat"} <= names())
        (keeper,) = (p for p in family() if "meter_keeper" in " ".join(p.cmdline()))
        started_by_it = keeper.children(recursive=True)
        getattr(process, ending)()
        wait_until(lambda: not any(member.is_running() for member in started_by_it), 10)
        wait_until(lambda: not keeper.is_running() or keeper.status() == psutil.STATUS_ZOMBIE, 10)


def test_doctor_lists_each_sensor(sysfs):
    options = ["--sysfs", sysfs, "--meter-command", "exit 7", "--json", "-"]
    checks = by_name(json.loads(jtrace("doctor", *options).stdout)["checks"])
    for name in ("BAT0", "power_meter/power1", "temperature coretemp", "frequency"):
        assert checks[name]["ok"]
        assert "resolution" in checks[name]["detail"]
        assert "not counted" in checks[name]["detail"]
    assert "usually the whole machine" in checks["power_meter/power1"]["detail"]
    assert (checks["wall"]["ok"], "exit code 7" in checks["wall"]["detail"]) == (False, True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--meter-url", "ftp://me:sesame@127.0.0.1/"], "not an http or https address"),
        (["--meter-serial", __file__], "no serial port"),
        (["--meter-serial", "/dev/null", "--meter-baud", "1234"], "1234 baud"),
        (["--meter-command", "true", "--meter-serial", "/dev/null"], "keep one"),
        (["--meter-field", "power"], "no wall meter is named"),
        (["--meter-command", "true", "--meter-scale", "0"], "positive number"),
    ],
)
def test_a_mistake_stops_before_the_command_runs(options, words):
    result = jtrace("run", *options, "--", "echo", "ran")
    assert_one_line_error(result, 2, words)
    assert (result.stdout, "sesame" in result.stderr) == ("", False)
