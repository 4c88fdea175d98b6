"""The real perf path, with the kernel's CPU clock standing in for an energy counter."""

import time
from contextlib import closing

import pytest

from jtrace.errors import JtraceError
from jtrace.sensors.cpu_energy import open_cpu_sensor

from support.machine import two_cpus
from support.rapl import Zone
from support.running import trace

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.alone]


def power_pmu(sysfs, cpumask="0", kind=1, **watts_by_event):
    pmu = sysfs / "bus/event_source/devices/power"
    (pmu / "events").mkdir(parents=True)
    (pmu / "type").write_text(f"{kind}\n")
    (pmu / "cpumask").write_text(f"{cpumask}\n")
    for event, watts in watts_by_event.items():
        (pmu / f"events/energy-{event}").write_text("event=0x00\n")
        (pmu / f"events/energy-{event}.scale").write_text(f"{watts}e-9\n")


@pytest.mark.noisy
def test_joules_come_from_the_pmu_where_powercap_cannot_be_read(tmp_path):
    (Zone(tmp_path, "intel-rapl:0", "package-0").folder / "energy_uj").unlink()
    power_pmu(tmp_path, pkg=3.8, cores=0.8, gpu=0.2, ram=0.5, psys=9.6)
    report = trace("sleep", "0.5", options=["--sysfs", tmp_path])
    energy = report["energy"]
    assert (energy["basis"], energy["sensor"]) == ("measured", "rapl-perf")
    assert energy["machine_j"] / report["wall_s"] == pytest.approx(4.3, rel=0.05)
    assert {domain["name"]: domain["counted"] for domain in energy["domains"]} == {
        "package-0": True,
        "package-0/core": False,
        "package-0/uncore": False,
        "package-0/dram": True,
        "psys": False,
    }


def test_both_interfaces_together_count_once(tmp_path):
    Zone(tmp_path, "intel-rapl:0", "package-0")
    power_pmu(tmp_path, pkg=10)
    assert (open_cpu_sensor(str(tmp_path)).name, len(open_cpu_sensor(str(tmp_path)).domains)) == (
        "rapl-powercap",
        1,
    )


@pytest.mark.parametrize(
    ("vendor", "packages", "names"),
    [
        ("GenuineIntel", (0, 1), ["package-0", "package-1"]),
        ("GenuineIntel", (0, 0), ["package-0-die-0", "package-0-die-1"]),
        ("AuthenticAMD", (0, 1), ["package-0", "package-1"]),
        ("AuthenticAMD", (0, 0), ["package-0"]),
    ],
)
def test_each_socket_and_die_is_read_once(tmp_path, monkeypatch, vendor, packages, names):
    monkeypatch.setattr("jtrace.sensors.power_pmu.cpu_identity", lambda: {"vendor_id": vendor})
    cpus = two_cpus()
    for cpu, package in zip(cpus, packages, strict=True):
        (folder := tmp_path / f"devices/system/cpu/cpu{cpu}/topology").mkdir(parents=True)
        (folder / "physical_package_id").write_text(f"{package}\n")
    power_pmu(tmp_path, ",".join(map(str, cpus)), pkg=10)
    with closing(open_cpu_sensor(str(tmp_path))) as sensor:
        sensor.read(time.monotonic_ns())
        time.sleep(0.02)
        readings = sensor.read(time.monotonic_ns())
    assert [reading.domain for reading in readings] == names
    assert all(reading.energy_uj >= 200_000 for reading in readings)


def test_a_pmu_with_no_events_or_one_that_is_refused_names_the_cause(tmp_path):
    power_pmu(tmp_path / "empty")
    power_pmu(tmp_path / "refused", kind=2**20, pkg=1)
    for name in ("empty", "refused"):
        with pytest.raises(JtraceError, match="no RAPL package zone"):
            open_cpu_sensor(str(tmp_path / name))
