"""Energy from end to end, on simulated powercap trees."""

import re
import signal
import time

import pytest

from support.rapl import Zone, drawing
from support.running import (
    assert_one_line_error,
    attached,
    by_name,
    has_note,
    jtrace,
    release,
    script,
    started,
    trace,
)

pytestmark = pytest.mark.usefixtures("kernel")


def test_joules_are_exact_across_many_wraps(plain_actor, tmp_path):
    package = Zone(tmp_path, "intel-rapl:0", "package-0", start_uj=39_000_000, range_uj=40_000_000)
    core = Zone(tmp_path, "intel-rapl:0:0", "core")
    dram = Zone(tmp_path, "intel-rapl:0:1", "dram", start_uj=262_143_000_000)
    with (
        started(plain_actor, "spin") as target,
        attached("--pid", target.pid, "--sysfs", tmp_path) as tracer,
    ):
        for _ in range(150):
            package.add(1_000_003)
            core.add(700_000)
            dram.add(50_001)
            time.sleep(0.01)
        energy = tracer.report(signal.SIGINT)["energy"]
    assert energy["basis"] == "measured"
    assert energy["domains"] == [
        {"name": "package-0", "joules": 150.00045, "counted": True},
        {"name": "package-0/core", "joules": 105.0, "counted": False},
        {"name": "package-0/dram", "joules": 7.50015, "counted": True},
    ]
    assert energy["machine_j"] == 157.5006
    assert energy["target_j"] > 0


@pytest.mark.noisy
def test_energy_does_not_smear_across_phases(actor, tmp_path):
    package = Zone(tmp_path, "intel-rapl:0", "package-0")
    text = (
        "await phase cheap sleep 0.1 say between sleep 0.4 "
        "phase dear sleep 0.1 say now burn 0.2 say done await"
    )
    with (
        started(*script(actor, text)) as target,
        attached("--pid", target.pid, "--sysfs", tmp_path, "--interval", "60") as tracer,
    ):
        release(target)
        target.stdout.readline()
        package.add(1_000_000)
        target.stdout.readline()
        package.add(9_000_000)
        target.stdout.readline()
        phases = by_name(tracer.report(signal.SIGINT)["phases"])
    assert phases["cheap"]["machine_energy_j"] == pytest.approx(1, abs=0.15)
    assert phases["dear"]["machine_energy_j"] == pytest.approx(9, abs=0.15)


def test_the_variable_names_the_tree_and_the_table_has_no_tilde(monkeypatch, tmp_path):
    monkeypatch.setenv("JTRACE_SYSFS", str(tmp_path))
    with drawing(Zone(tmp_path, "intel-rapl:0", "package-0"), lambda: 20):
        result = jtrace("run", "--energy", "measured", "--", "sleep", "0.5")
    assert float(
        re.search(r"measured by RAPL: .* \(([\d.]+) W\)", result.stderr)[1]
    ) == pytest.approx(20, rel=0.15)
    assert "~" not in result.stderr


def test_without_a_sensor_every_joule_is_marked_as_an_estimate(actor, tmp_path):
    command = script(actor, "phase work burn 0.1")
    energy = trace(*command, options=["--sysfs", tmp_path])["energy"]
    assert (energy["basis"], energy["domains"]) == ("estimated", [])
    assert energy["model"].startswith("ccf-linear/")
    assert energy["range_j"][0] < energy["machine_j"] < energy["range_j"][1]
    table = jtrace("run", "--sysfs", tmp_path, "--", *command).stderr
    figures = re.findall(r"(~?)[\d.]+ m?[JW]\b", re.sub("between .*", "", table))
    assert len(figures) > 5
    assert all(figures)


def test_measured_refuses_to_estimate(tmp_path):
    result = jtrace(
        "run", "--energy", "measured", "--sysfs", tmp_path, "--", "touch", tmp_path / "ran"
    )
    assert_one_line_error(result, 125, "no RAPL", "--energy auto")
    assert not (tmp_path / "ran").exists()


def test_a_counter_that_never_moves_is_no_sensor(tmp_path):
    Zone(tmp_path, "intel-rapl:0", "package-0")
    report = trace("true", options=["--sysfs", tmp_path])
    assert report["energy"]["basis"] == "estimated"
    assert has_note(report, "never moved")
    report = trace("true", options=["--sysfs", tmp_path, "--energy", "measured"])
    assert report["energy"]["machine_j"] is report["total"]["energy_j"] is None


def test_off_leaves_energy_out():
    report = trace("true", options=["--energy", "off"])
    assert (
        report["energy"]
        is report["total"]["energy_j"]
        is report["phases"][0]["machine_energy_j"]
        is None
    )
    assert "energy" not in jtrace("run", "--energy", "off", "--", "true").stderr.lower()
