import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import jtrace
from jtrace import Activity, JtraceError

from support.api import burn, example, python, run_python, workers_of
from support.machine import NOBODY
from support.rapl import Zone, drawing

pytestmark = pytest.mark.alone

LOAD_KEYS = {"ps_dt", "ps_core", "ps_core_avg", "ps_ram", "ps_ram_avg", "ps_temp", "ps_temp_avg"}


@pytest.fixture(autouse=True)
def sysfs(tmp_path, monkeypatch, _plain_environment):
    monkeypatch.setenv("JTRACE_SYSFS", str(tmp_path))
    return tmp_path


@pytest.mark.noisy
def test_the_duration_is_the_blocks_and_absent_sources_have_no_keys():
    with Activity() as activity:
        began, began_unix = time.monotonic(), time.time()
        for _ in range(4):
            time.sleep(0.25)
        block_s = time.monotonic() - began
    full = activity.get_full()

    assert full["duration"] == pytest.approx(block_s, abs=0.005)
    assert full["start"] == pytest.approx(began_unix, abs=0.005)
    assert full.keys() == {"start", "duration", *LOAD_KEYS}
    assert sum(full["ps_dt"]) == pytest.approx(full["duration"])
    assert 10 <= len(full["ps_dt"]) == len(full["ps_core"]) == len(full["ps_ram"]) <= 22
    assert all(len(row) == os.cpu_count() for row in full["ps_core"])
    assert all(0 <= percent <= 100 for row in full["ps_core"] for percent in row)
    assert full["ps_ram_avg"] == pytest.approx(psutil.virtual_memory().used, rel=0.5)
    assert full == activity.get_full() == json.loads(json.dumps(full))
    assert activity.get_slices() == {}
    assert not workers_of()


def test_slices_close_each_other_and_join_by_label():
    with Activity() as activity:
        activity.start_slice(("any", 1))
        time.sleep(0.1)
        activity.start_slice(None)
        assert activity.stop_slice() is None
        time.sleep(0.1)
        activity.start_slice(("any", 1))
        time.sleep(0.1)
        activity.start_slice(burn)
        burn(0.3)
    slices = activity.get_slices()

    assert list(slices) == [("any", 1), None, burn]
    assert slices["any", 1]["duration"] >= 0.2
    assert sum(s["duration"] for s in slices.values()) <= activity.get_full()["duration"] - 0.1
    assert slices[burn]["ps_core_avg"] / 100 * slices[burn]["duration"] >= 0.25
    for figures in slices.values():
        assert figures.keys() >= LOAD_KEYS
        assert sum(figures["ps_dt"]) == pytest.approx(figures["duration"])


def test_an_empty_block_and_a_flood_of_slices_have_figures():
    with Activity(sleep=10) as activity:
        pass
    assert activity.get_full()["ps_core_avg"] >= 0
    with Activity() as activity:
        for label in range(3000):
            activity.start_slice(label)
    slices = activity.get_slices()
    assert list(slices) == list(range(3000))
    assert all(figures["ps_ram_avg"] > 0 for figures in slices.values())


@pytest.mark.noisy
def test_power_covers_only_its_slice_even_within_one_interval(sysfs):
    package = Zone(sysfs, "intel-rapl:0", "package-0")
    Zone(sysfs, "intel-rapl:0:0", "core")
    watts = 500
    with drawing(package, lambda: watts):
        activity = Activity(sleep=10)
        with activity:
            for label, watts in (("low", 20), ("high", 60), ("low", 20)):  # noqa: B007
                activity.start_slice(label)
                time.sleep(0.4)
            watts = 20
        watts = 500
    full, slices = activity.get_full(), activity.get_slices()
    assert slices["low"]["rapl_power_avg"] == pytest.approx(20, abs=10)
    assert slices["high"]["rapl_power_avg"] == pytest.approx(60, abs=6)
    energy_j = sum(
        dt * power for dt, power in zip(full["rapl_dt"], full["rapl_power"], strict=True)
    )
    assert full["rapl_power_avg"] == pytest.approx(energy_j / full["duration"])
    assert full["rapl_power_avg"] == pytest.approx(100 / 3, abs=7)


def test_a_counter_that_never_moves_is_no_sensor_and_temperatures_are_by_device(sysfs):
    Zone(sysfs, "intel-rapl:0", "package-0")
    for number, inputs in enumerate([("41000", "52500"), ("38000", "garbage")]):
        device = sysfs / "class" / "hwmon" / f"hwmon{number}"
        device.mkdir(parents=True)
        (device / "name").write_text("coretemp\n")
        for index, text in enumerate(inputs):
            (device / f"temp{index + 1}_input").write_text(text)
    with Activity() as activity:
        time.sleep(0.1)
    full = activity.get_full()
    assert "rapl_power" not in full
    assert full["ps_temp_avg"] == pytest.approx({"coretemp": 52.5, "coretemp#2": 38})
    assert len(full["ps_temp"]["coretemp"]) == len(full["ps_dt"])


def test_a_hung_sensor_delays_no_other(sysfs):
    device = sysfs / "class" / "hwmon" / "hwmon0"
    device.mkdir(parents=True)
    (device / "name").write_text("stuck\n")
    os.mkfifo(device / "temp1_input")
    with Activity() as activity:
        time.sleep(0.5)
    full = activity.get_full()
    assert full["ps_temp"] == {}
    assert len(full["ps_dt"]) >= 5


def test_it_needs_no_root(public_folder):
    code = """
        import jtrace, os
        with jtrace.Activity(define={"sysfs": "/sys"}) as activity:
            pass
        print(os.geteuid(), activity.get_full()["ps_ram_avg"] > 0)
    """
    if os.geteuid():
        assert run_python(python(code)).stdout == f"{os.geteuid()} True\n"
        return
    # The checkout and its virtual environment may be closed to others.
    folder = public_folder / "packages"
    for package in (jtrace, psutil):
        shutil.copytree(Path(package.__file__).parent, folder / package.__name__)
    options = {"user": NOBODY, "env": {"PYTHONPATH": str(folder)}, "cwd": "/"}
    for interpreter in (sys.executable, "/usr/bin/python3"):
        command = [interpreter, "-c", "import tomllib"]
        try:
            subprocess.run(command, check=True, capture_output=True, **options)
        except (OSError, subprocess.CalledProcessError):
            continue
        assert run_python([interpreter, *python(code)[1:]], **options).stdout == f"{NOBODY} True\n"
        return
    pytest.skip("needs a Python 3.11 that every user may run")


def test_misuse_names_the_remedy():
    for sleep in (0, -1, float("nan"), "1"):
        with pytest.raises(JtraceError, match="give seconds"):
            Activity(sleep)
    with pytest.raises(JtraceError, match="no effect on Activity"):
        Activity(define={"events": "page-faults"})
    with pytest.raises(JtraceError, match="modprobe"), Activity(define={"energy": "measured"}):
        pass
    activity = Activity()
    with pytest.raises(JtraceError, match="inside `with`"):
        activity.start_slice("early")
    with activity:
        with pytest.raises(JtraceError, match="no slice is open"):
            activity.stop_slice()
        with pytest.raises(JtraceError, match="hashable"):
            activity.start_slice([])
        with pytest.raises(JtraceError, match="after the `with` block"):
            activity.get_full()
    assert activity.get_slices() == {}


def test_the_example_runs():
    assert [line.split(":")[0] for line in example("activity").splitlines()] == [
        "rest",
        "work",
        "in all",
    ]
