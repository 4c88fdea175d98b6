"""The split from end to end, on a counter that follows the machine's real load."""

import json
import os
import re
import time
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from jtrace.kernel import topology
from jtrace.model.settings import Settings
from jtrace.target.launch import LaunchedCommand
from jtrace.tracer import Tracer

from support.backends import on_both_backends
from support.machine import two_cpus
from support.never import Never
from support.rapl import Zone, busy_cpu_s, drawing, following_load
from support.running import (
    JTRACE,
    assert_one_line_error,
    has_note,
    jtrace,
    script,
    started,
    trace,
    wait_until,
)
from support.terminal import on_terminal

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.alone]

IDLE_W, BUSY_CPU_W = 10, 15


def describe_cpus(sysfs, siblings=()):
    """The simulation knows no SMT, whatever this machine has."""
    for cpu in range(os.cpu_count()):
        (folder := sysfs / f"devices/system/cpu/cpu{cpu}/topology").mkdir(
            parents=True, exist_ok=True
        )
        threads = siblings if cpu in siblings else [cpu]
        (folder / "thread_siblings_list").write_text(",".join(map(str, threads)))


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setenv("JTRACE_SYSFS", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    describe_cpus(tmp_path)
    with following_load(Zone(tmp_path, "intel-rapl:0", "package-0"), IDLE_W, BUSY_CPU_W):
        yield tmp_path


@pytest.fixture
def quiet():
    """Idle power cannot be measured until the kernel has cleaned up after the earlier tests."""

    def is_quiet():
        before_s = busy_cpu_s()
        time.sleep(0.3)
        return busy_cpu_s() - before_s < 0.03

    wait_until(is_quiet)


def alone_and_beside(actor, *options):
    own, other = two_cpus()
    for neighbour in (nullcontext(), started(actor, "pin", other, "spin")):
        with neighbour:
            yield trace(actor, "pin", own, "burn", 1.5, options=options)


def assert_fair(alone, beside):
    for report in (alone, beside):
        assert report["total"]["energy_j"] == pytest.approx(1.5 * BUSY_CPU_W, rel=0.05)
    assert beside["total"]["energy_j"] == pytest.approx(alone["total"]["energy_j"], rel=0.05)
    assert beside["energy"]["machine_j"] - IDLE_W * beside["wall_s"] > 1.7 * 1.5 * BUSY_CPU_W


@pytest.mark.noisy
@on_both_backends
def test_a_neighbour_changes_nothing_with_idle_given(sysfs, plain_actor):
    assert_fair(*alone_and_beside(plain_actor, "--idle-watts", IDLE_W))


@pytest.mark.slow
@pytest.mark.noisy
def test_nor_with_idle_learnt_though_the_neighbour_never_rests(quiet, sysfs, plain_actor):
    # The simulation sees load in steps of 10 ms, which is a few percent of the sample of idle.
    runs = zip(*(alone_and_beside(plain_actor) for _ in range(3)), strict=True)
    alone, beside = (sorted(each, key=lambda r: r["total"]["energy_j"])[1] for each in runs)
    assert_fair(alone, beside)
    assert beside["energy"]["idle_source"] == "extrapolated"


@pytest.mark.noisy
@pytest.mark.whole_machine
def test_a_stored_calibration_serves_this_machine_and_its_vms(quiet, sysfs, plain_actor):
    with on_terminal(JTRACE, "calibrate", "--stage-seconds", "0.6") as terminal:
        assert terminal.finish() == 0, terminal.output
    assert re.search(rb"every core.*\d+%.*The profile is in", terminal.output, re.DOTALL)
    stored = sysfs / "state/jtrace/calibration.json"
    profile = json.loads(stored.read_text())
    assert profile["idle_w"]["package-0"] == pytest.approx(IDLE_W, rel=0.1)

    alone, beside = alone_and_beside(plain_actor)
    assert_fair(alone, beside)
    assert (beside["energy"]["idle_source"], beside["energy"]["calibration"]) == (
        "calibration",
        str(stored),
    )

    in_vm = trace(
        plain_actor, "burn", 0.2, options=["--sysfs", sysfs / "state", "--calibration", stored]
    )
    assert (in_vm["energy"]["basis"], in_vm["energy"]["model"][:11]) == ("estimated", "calibrated/")
    assert in_vm["total"]["energy_j"] == pytest.approx(0.2 * BUSY_CPU_W, rel=0.1)

    profile["hardware"]["cpu_model"] = "Another CPU"
    stored.write_text(json.dumps(profile))
    unasked, asked = trace("true"), trace("true", options=["--calibration", stored])
    assert (unasked["energy"]["calibration"], has_note(unasked, "is not used")) == (None, True)
    assert (asked["energy"]["calibration"], has_note(asked, "other hardware")) == (
        str(stored),
        True,
    )


@pytest.mark.whole_machine
def test_calibrate_refuses_a_busy_machine_and_keeps_the_old_profile(sysfs, plain_actor):
    (sysfs / "old").write_text("old")
    with started(plain_actor, "spin"):
        result = jtrace("calibrate", "-o", sysfs / "old", "--stage-seconds", "0.2")
    assert_one_line_error(result, 1, "CPUs busy")
    assert (sysfs / "old").read_text() == "old"


@pytest.mark.parametrize("command", ["calibrate", "verify"])
def test_they_need_a_sensor(tmp_path, command):
    assert_one_line_error(jtrace(command, "--sysfs", tmp_path), 1, "no RAPL")


@pytest.mark.parametrize(
    ("options", "exit_code", "words"),
    [
        (["--idle-watts", "-1"], 2, "watts"),
        (["--idle-watts", "nan"], 2, "watts"),
        (["--carbon", "1,5"], 2, "grams"),
        (["--calibration", "/etc/passwd"], 125, "not a calibration"),
        (
            ["--calibration", Path(__file__).parents[1] / "store/calibration-v1.json"],
            125,
            "package-0/dram",
        ),
    ],
)
def test_bad_options(tmp_path, options, exit_code, words):
    Zone(tmp_path, "intel-rapl:0", "package-0")
    result = jtrace("run", "--sysfs", tmp_path, *options, "--", "true")
    assert_one_line_error(result, exit_code, words)


@pytest.mark.noisy
def test_verify_prints_a_table(quiet, sysfs):
    two_cpus()
    result = jtrace("verify", "--duration", "1")
    assert result.returncode == 0, result.stderr
    differences = [float(text) for text in re.findall(r"\| ([-+][\d.]+)% \|", result.stdout)]
    assert abs(differences[0]) < 10 < 40 < differences[1]
    assert "rapl-powercap: package-0" in result.stdout
    assert "energy-pkg" in result.stdout


@pytest.mark.slow
def test_verify_refuses_a_busy_machine(sysfs, plain_actor):
    with started(plain_actor, "spin"):
        result = jtrace("verify", "--duration", "0.5")
    assert (result.returncode, result.stdout) == (1, "")
    assert "other work is running" in result.stderr


@pytest.mark.slow
@pytest.mark.noisy
def test_verify_compares_with_what_perf_prints(quiet, tmp_path, monkeypatch):
    lines = (
        "# started\\n\\n8.00;Joules;power/energy-pkg/;1;100;;\\n500000000;ns;duration_time;1;100;;"
    )
    (tmp_path / "perf").write_text(f'#!/bin/sh\nprintf "{lines}" >"$5"; shift 8; exec "$@"\n')
    (tmp_path / "perf").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with drawing(Zone(tmp_path, "intel-rapl:0", "package-0"), lambda: 20, step_s=0.02):
        result = jtrace("verify", "--sysfs", tmp_path, "--duration", "0.5")
    assert result.returncode == 0, result.stderr
    ours_w = float(re.search(r"\| ([\d.]+) W \| 16.00 W \|", result.stdout)[1])
    assert ours_w == pytest.approx(20, rel=0.1)


def test_a_counter_that_turns_into_a_fifo_hangs_nothing(tmp_path):
    counter = Zone(tmp_path, "intel-rapl:0", "package-0").folder / "energy_uj"
    text = (
        f"sleep 0.1; echo 2000000 >{counter}; sleep 0.2; rm {counter}; mkfifo {counter}; sleep 1.5"
    )
    report = trace("sh", "-c", text, options=["--sysfs", tmp_path, "--interval", "0.1"])
    assert report["total"]["energy_j"] is None
    assert has_note(report, "could not be read")


@pytest.mark.noisy
def test_the_ledger_counts_time_beside_a_busy_sibling(tmp_path, plain_actor):
    own, sibling = two_cpus()
    describe_cpus(tmp_path, [own, sibling])
    assert topology.smt_siblings(str(tmp_path), [own, sibling]) == {own: sibling, sibling: own}
    text = f"pin {own} fork [ pin {sibling} name brief sleep 0.1 burn 0.3 ] name long burn 1 join"
    with (
        closing(LaunchedCommand(script(plain_actor, text), os.environ)) as target,
        closing(Tracer(Settings(sysfs=str(tmp_path)), target)) as tracer,
        closing(Never()) as never,
    ):
        tracer.warm_up()
        accounts = [each for step in tracer.steps(never) for each in step.window.accounts]
        target.wait()
    brief_s, long_s = (
        sum(
            each.usage.beside_sibling_ns
            for each in accounts
            if (each.process.pid == target.pid) == is_root
        )
        / 1e9
        for is_root in (False, True)
    )
    assert brief_s == pytest.approx(0.3, rel=0.1)
    assert 0.27 < long_s < 0.7


@pytest.mark.parametrize(
    ("driver", "files"),
    [
        ("apm_xgene", {"power1_label": "CPU power", "power2_label": "IO power", "power2_input": 5}),
        ("power_meter", {"power1_oem_info": "CPU Power Socket 0"}),
    ],
)
@pytest.mark.noisy
def test_with_no_rapl_a_sockets_hwmon_channel_is_split(tmp_path, plain_actor, driver, files):
    describe_cpus(tmp_path)
    (folder := tmp_path / "class/hwmon/hwmon0").mkdir(parents=True)
    for name, text in {"name": driver, "power1_input": 30_000_000, **files}.items():
        (folder / name).write_text(f"{text}\n")
    report = trace(plain_actor, "burn", 1, options=["--sysfs", tmp_path, "--idle-watts", 10])
    energy = report["energy"]
    assert (energy["basis"], energy["sensor"], energy["resolution_s"]) == ("measured", "hwmon", 0.2)
    assert energy["machine_j"] / report["wall_s"] == pytest.approx(30, rel=0.05)
    assert energy["target_j"] + energy["others_j"] == pytest.approx(20 * report["wall_s"], rel=0.08)
