"""The real pynvml, over a simulated driver."""

import json
import os
import subprocess
import sys

import pytest

from support.api import run_python
from support.gpus import (
    FULL_W,
    IDLE_W,
    UUIDS,
    Driver,
    amd_card,
    assert_gpus_add_up,
    gpu_program,
    host_pid,
)
from support.machine import OWN_PIDS
from support.running import JTRACE, assert_one_line_error, by_name, has_note, jtrace, losses, trace

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.alone]

ERRORS = (1, 2, 3, 4, 6, 7, 9, 10, 12, 13, 15, 16, 17, 18, 999)
STRANGER = 4_000_000


@pytest.fixture
def driver(build, tmp_path, monkeypatch):
    return Driver(build("nvml", "-shared", "-fPIC"), tmp_path / "driver", monkeypatch)


def gpu_trace(code, *options):
    return assert_gpus_add_up(trace(*gpu_program(code), options=options))


def board(phase, gpu=0):
    return phase["gpus"][UUIDS[gpu]]


@pytest.mark.noisy
def test_each_phase_and_process_gets_its_share(driver, tmp_path):
    driver.tell("count", 2)
    code = f"""
        jtrace.phase("alone")
        work(1.3)
        jtrace.phase("brief")
        time.sleep(0.005)
        jtrace.phase("rest")
        time.sleep(0.6)
        jtrace.phase("shared")
        tell({STRANGER}, 75)
        if not os.fork():
            work(1.0, 25)
            os._exit(0)
        with jtrace.zone("wait"):
            os.wait()
        tell({STRANGER}, 0)
    """
    result = jtrace("run", "--json", tmp_path / "report", "--", *gpu_program(code))
    report = assert_gpus_add_up(json.loads((tmp_path / "report").read_text()))
    phases = by_name(report["phases"])
    alone, brief, rest, shared = (phases[name] for name in ("alone", "brief", "rest", "shared"))

    assert alone["gpu_energy_j"] == pytest.approx(FULL_W * alone["wall_s"], rel=0.15)
    assert shared["gpu_energy_j"] == pytest.approx(FULL_W / 4 * shared["wall_s"], rel=0.25)
    assert board(shared)["board_energy_j"] == pytest.approx(FULL_W * shared["wall_s"], rel=0.15)
    assert board(alone, 1)["board_energy_j"] == pytest.approx(IDLE_W * alone["wall_s"], rel=0.15)
    assert [board(p)["shared"] for p in (alone, rest, shared)] == [False, False, True]
    assert [board(p)["below_resolution"] for p in (alone, brief)] == [False, True]
    assert 0 < board(brief)["board_energy_j"] < 3 * FULL_W * brief["wall_s"]
    child, parent = sorted(process["gpu_energy_j"] for process in report["processes"])
    assert child == pytest.approx(shared["gpu_energy_j"], rel=0.1)
    assert parent > 4 * child
    assert [zone["gpu_energy_j"] for zone in report["zones"]] == [None]

    used, unused = report["gpus"]
    assert (used["uuid"], used["name"], used["method"]) == (UUIDS[0], "Test Board", "counter")
    assert (used["peak_vram_bytes"], used["total_vram_bytes"]) == (3 << 30, 16 << 30)
    assert (used["peak_celsius"], unused["use_percent"]) == (70, 0)
    assert used["others_j"] == pytest.approx(3 * child, rel=0.15)
    assert used["covered_s"] == pytest.approx(report["wall_s"])
    assert sum(board(p)["board_energy_j"] for p in phases.values()) == pytest.approx(
        used["board_j"]
    )
    assert unused["idle_j"] == unused["board_j"]
    assert report["energy"]["machine_j"] < used["board_j"]
    for words in ("GPU ENERGY", "WHOLE BOARD", "+ shared", "Energy of GPU 1 (Test Board)"):
        assert words in result.stderr


@pytest.mark.noisy
def test_power_is_integrated_where_there_is_no_counter(driver):
    driver.tell("energy", 3)
    report = gpu_trace("work(0.6)", "--energy", "off")
    assert report["gpus"][0]["method"] == "power"
    assert report["total"]["gpu_energy_j"] == pytest.approx(0.6 * FULL_W, rel=0.25)
    assert has_note(report, "integrated from its power")


@pytest.mark.noisy
def test_a_reset_is_bridged_and_counted(driver):
    report = gpu_trace("time.sleep(0.2); tell('reset', 1); time.sleep(0.5)")
    assert report["gpus"][0]["board_j"] == pytest.approx(IDLE_W * report["wall_s"], rel=0.25)
    assert losses(report) == {"gpu_resets": 1}


def test_under_mig_the_energy_stays_unattributed(driver, monkeypatch):
    driver.tell("count", 2)
    driver.tell("mig", 1, gpu=1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-b0ffee00-0000")
    report = gpu_trace("work(0.4, gpu=1)")
    (gpu,) = report["gpus"]
    assert gpu["unattributed_j"] == gpu["board_j"] > 0.3 * FULL_W
    assert report["total"]["gpu_energy_j"] is None
    assert board(report["phases"][0], 1)["shared"] is None
    assert has_note(report, "MIG")


def test_an_old_driver_still_gives_the_board(build, tmp_path, monkeypatch):
    Driver(build("nvml", "-shared", "-fPIC", "-DOLD_DRIVER"), tmp_path / "driver", monkeypatch)
    report = gpu_trace("work(0.4)")
    assert report["gpus"][0]["unattributed_j"] > 0.2 * FULL_W
    assert report["gpus"][0]["peak_celsius"] is report["total"]["gpu_energy_j"] is None
    assert has_note(report, "does not tell each process's use")


@pytest.mark.noisy
def test_in_a_container_host_pids_are_translated_and_strangers_never_charged(driver):
    if subprocess.run(["unshare", "-pf", "true"], check=False).returncode:
        pytest.skip("no PID namespaces")
    driver.tell("count", 2)
    code = """
        tell(os.getpid(), 100, gpu=1)  # a stranger, who has that number on the host
        work(0.7)
    """
    result = run_python([*OWN_PIDS, JTRACE, "run", "--json", "-", *gpu_program(code)])
    report = assert_gpus_add_up(json.loads(result.stdout))
    own, strangers = report["gpus"]
    assert own["target_j"] == pytest.approx(0.7 * FULL_W, rel=0.25)
    assert strangers["target_j"] == 0
    assert strangers["unattributed_j"] > 0.5 * FULL_W
    assert has_note(report, "--pid=host")


def test_each_error_costs_only_its_own_gpu(driver):
    driver.tell("count", len(ERRORS) + 1)
    code = f"""
        jtrace.phase("sound")
        time.sleep(0.2)
        jtrace.phase("between")
        time.sleep(0.4)
        for gpu, error in enumerate({ERRORS}, 1):
            tell("all", error, gpu)
        jtrace.phase("failing")
        work(0.4)
    """
    report = gpu_trace(code)
    sound, *failing = report["gpus"]
    phases = by_name(report["phases"])
    assert sound["target_j"] > 0.2 * FULL_W
    assert report["total"]["gpu_energy_j"] is phases["failing"]["gpu_energy_j"] is None
    for gpu, error in zip(failing, ERRORS, strict=True):
        assert gpu["board_j"] is phases["failing"]["gpus"][gpu["uuid"]]["board_energy_j"] is None
        assert phases["sound"]["gpus"][gpu["uuid"]]["board_energy_j"] > 0
        assert has_note(report, f"s GPU {gpu['index']} did not answer")
        assert has_note(report, f"(NVML error {error})") == (error not in (3, 13))


def test_each_error_in_opening_a_gpu_leaves_it_out_and_says_why(driver):
    driver.tell("count", len(ERRORS) + 1)
    for gpu, error in enumerate(ERRORS):
        driver.tell("handle", error, gpu)
    report = trace("true")
    assert [gpu["index"] for gpu in report["gpus"]] == [len(ERRORS)]
    assert report["total"]["gpu_energy_j"] == 0
    assert all(has_note(report, f"(NVML error {error}); ") for error in ERRORS)


@pytest.mark.parametrize(("error", "words"), [(18, "differ in version"), (-1, "no answer came")])
def test_a_driver_that_fails_or_hangs_at_the_start_is_left_out(driver, error, words):
    driver.tell("init", error)
    report = trace("true")
    assert (report["gpus"], report["total"]["gpu_energy_j"]) == ([], None)
    assert has_note(report, words)


@pytest.mark.noisy
def test_a_hung_gpu_holds_up_neither_another_nor_the_end(driver):
    driver.tell("count", 2)
    report = gpu_trace("tell('all', -1, gpu=1); work(0.5)")
    assert report["gpus"][0]["target_j"] == pytest.approx(0.5 * FULL_W, rel=0.25)
    assert report["gpus"][1]["board_j"] is None
    assert has_note(report, "GPU 1 did not answer")


def test_the_flag_beats_the_variable(driver, monkeypatch):
    driver.tell("count", 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    for options, indexes in (([], [1]), (["--gpus", "2,GPU-a0"], [0, 2]), (["-Dgpus=none"], [])):
        assert [gpu["index"] for gpu in trace("true", options=options)["gpus"]] == indexes
    assert_one_line_error(jtrace("run", "--gpus", "7", "true"), 125, "no GPU '7'", UUIDS[2])
    assert_one_line_error(jtrace("run", "--gpus", "0,all", "true"), 2, "gpus", "indexes or UUIDs")


@pytest.mark.whole_machine
@pytest.mark.noisy
def test_top_gives_every_interval_its_joules(driver):
    driver.tell(host_pid(), 100)
    output = jtrace("top", "--json", "-", "--count", 3, "--interval", 0.5).stdout
    for report in map(json.loads, output.splitlines()[1:3] or ["null"]):
        (gpu,) = assert_gpus_add_up(report)["gpus"]
        own_j = by_name(report["processes"], "pid")[os.getpid()]["gpu_energy_j"]
        assert own_j == gpu["board_j"] == pytest.approx(FULL_W * gpu["covered_s"], rel=0.5)


def test_doctor_lists_each_gpu_and_names_stay_text(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_NVML_NAME", os.fsdecode(b"Bad\x1b[2J\xff"))
    amd_card(tmp_path, is_apu=True)
    lines = jtrace("doctor", "--sysfs", tmp_path).stdout.splitlines()
    nvidia, apu = (line for line in lines if line.startswith("yes  GPU"))
    assert r"Bad\x1b[2J\xff" in nvidia
    assert "whole board, outside the CPU total; energy counter, resolution 0.1 s" in nvidia
    assert "(not counted); integrated power" in apu


def test_amd_cards_are_read_under_sysfs_and_an_apu_is_not_counted(tmp_path):
    amd_card(tmp_path, 0, watts=40)
    amd_card(tmp_path, 1, watts=15, is_apu=True, gpu_busy_percent=90)
    report = gpu_trace("time.sleep(0.2)", "--sysfs", tmp_path)
    card, apu = (gpu for gpu in report["gpus"] if gpu["source"] != "nvml")
    assert card["idle_j"] == pytest.approx(40 * report["wall_s"], rel=0.01)
    assert (card["counted"], apu["counted"], apu["target_j"]) == (True, False, 0)
    assert has_note(report, "part of the CPU's chip")


def test_without_a_gpu_no_binding_is_imported(tmp_path):
    if b"libnvidia-ml" in subprocess.check_output(["/sbin/ldconfig", "-p"]):
        pytest.skip("this machine has NVIDIA's driver")
    command = [sys.executable, "-X", "importtime", JTRACE, "run", "--sysfs", tmp_path, "true"]
    errors = run_python(command).stderr
    assert "jtrace.tracer" in errors
    assert "pynvml" not in errors
    assert "GPU" not in errors
    assert_one_line_error(
        jtrace("run", "--sysfs", tmp_path, "--gpus", "0", "true"), 125, "libnvidia-ml.so.1"
    )
