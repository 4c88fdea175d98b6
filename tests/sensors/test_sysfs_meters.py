import lzma
import os
import re
from pathlib import Path

import pytest

from jtrace.sensors.battery import find_batteries
from jtrace.sensors.cpu_frequency import CpuFrequency
from jtrace.sensors.hwmon import find_channels, find_hwmon_meters
from jtrace.sensors.temperatures import find_thermometers

from support.meters import battery, cpufreq, hwmon, write_files


def first_watts(sources):
    found = {}
    for source in sources:
        source.read()
        for track in source.tracks:
            power_uw = track.take().readings[-1].power_uw
            found[track.meter.name] = power_uw and power_uw / 1e6
    return found


def celsius(sysfs):
    readings = (item for sensor in find_thermometers(sysfs) for item in sensor.read().items())
    return {name.removeprefix("celsius:"): value for name, value in readings}


def test_channels_of_servers_and_boards(tmp_path):
    hwmon(tmp_path, 0, name="apm_xgene", power1_input=9, power1_label="CPU power", power1_average=1)
    write_files(
        hwmon(tmp_path, 1) / "device",
        name="power_meter",
        power1_average=8,
        power1_oem_info="CPU Power Socket 0",
    )
    hwmon(tmp_path, 2, name="ina3221", in1_label="VDD_IN", in1_input=5000, curr1_input=1200)
    hwmon(tmp_path, 3, name="amdgpu", power1_average=1)
    hwmon(tmp_path, 4, name="macsmc_battery", power1_input=1)
    battery(tmp_path, "macsmc-battery")
    hwmon(tmp_path, 10, name="scmi_sensors", energy1_input=7, power2_cap=5)
    assert [(*channel[:3], channel.read()) for channel in find_channels(tmp_path)] == [
        ("apm_xgene", "CPU power", "power", 9),
        ("power_meter", "CPU Power Socket 0", "power", 8),
        ("ina3221", "VDD_IN", "power", 6_000_000),
        ("scmi_sensors", "energy1", "energy", 7),
    ]


def test_like_devices_are_kept_apart_and_nonsense_is_unknown(tmp_path):
    for number, value in enumerate([150_000_000, 0, 4_294_967_295_000, "busy", -5]):
        hwmon(tmp_path, number, name="power_meter", power1_average=value)
    unknown = {f"power_meter#{number}/power1": None for number in range(2, 6)}
    assert first_watts(find_hwmon_meters(tmp_path)) == {"power_meter/power1": 150, **unknown}


def test_a_counter_stands_for_its_rail_at_the_pace_that_the_driver_states(tmp_path):
    files = {"energy1_label": "soc", "power1_label": "soc", "energy2_label": "Ecore000"}
    folder = hwmon(tmp_path, 0, name="chip", power1_input=1, energy2_input=1, **files)
    write_files(folder, energy1_input=10, update_interval=2000)
    (device,) = find_hwmon_meters(tmp_path)
    for total_uj in (10, 10, 30, 30, 70):
        write_files(folder, energy1_input=total_uj)
        device.read()
    ((meter, readings),) = (track.take() for track in device.tracks)
    assert (meter.name, meter.resolution_s) == ("chip/soc", 2)
    assert [reading.total_uj for reading in readings] == [30, 70]


def test_a_sleeping_device_is_not_woken(tmp_path):
    folder = hwmon(tmp_path, 0, name="nouveau")
    write_files(folder / "device" / "power", runtime_status="suspended")
    write_files(folder, power1_input=5_000_000, temp1_input=40_000)
    assert first_watts(find_hwmon_meters(tmp_path)) == {"nouveau/power1": None}
    assert celsius(tmp_path) == {}


@pytest.mark.parametrize(
    ("files", "expected_w"),
    [
        ({"power_now": 5_002_000}, 5.002),
        ({"current_now": -500_000, "voltage_now": 12_000_000}, 6),
        ({"power_now": 0, "current_now": 500_000, "voltage_now": 12_000_000}, 6),
        ({"power_now": 65_535_000_000}, None),
        ({"power_now": 30_000_000, "status": "Charging"}, None),
        ({"power_now": 30_000_000, "status": "Not charging"}, None),
    ],
)
def test_a_battery_counts_while_it_discharges(tmp_path, files, expected_w):
    battery(tmp_path, **files)
    battery(tmp_path, "hidpp_battery_0", scope="Device", power_now=1000)
    battery(tmp_path, "AC", type="Mains", power_now=1000)
    assert first_watts(find_batteries(tmp_path)) == {"BAT0": expected_w}


def test_a_battery_with_energy_alone_is_read_from_step_to_step(tmp_path):
    battery(tmp_path)
    (source,) = find_batteries(tmp_path)
    for left_uwh in (50_000, 49_000, 49_000, 48_000):
        battery(tmp_path, energy_now=left_uwh)
        source.read()
    first, second = source.tracks[0].take().readings
    assert second.total_uj - first.total_uj == 3_600_000


def test_temperatures_and_frequency(tmp_path):
    hwmon(tmp_path, 0, name="cpu_thermal", temp1_input=41_000, temp2_input=127_000)
    hwmon(tmp_path, 1, temp1_input=55_000)
    hwmon(tmp_path, 2, name="drivetemp", temp1_input=30_000)
    for number, name in enumerate(["cpu-thermal", "gpu-thermal"]):
        write_files(tmp_path / f"class/thermal/thermal_zone{number}", type=name, temp=12_376)
    assert celsius(tmp_path) == {"cpu_thermal": 41, "hwmon1": 55, "gpu-thermal": 12.376}
    for cpu, khz in enumerate([1_000_000, 3_000_000, "<unknown>"]):
        cpufreq(tmp_path, cpu, khz)
    assert list(CpuFrequency(tmp_path).read().values()) == [1e9, 2e9, 3e9]


def test_a_device_that_a_reading_would_keep_awake_is_not_polled(tmp_path):
    for number, name in enumerate(["k10temp", "amdgpu", "nouveau", "nvme", "iwlwifi_1"]):
        hwmon(tmp_path, number, name=name, temp1_input=40_000)
    power = "class/hwmon/hwmon{}/device/power"
    write_files(tmp_path / power.format(0), control="auto")
    write_files(tmp_path / power.format(1), control="on", autosuspend_delay_ms=5000)
    write_files(tmp_path / power.format(2), control="auto", autosuspend_delay_ms=5000)
    for number, name in enumerate(["nvme0", "iwlwifi_1", "nouveau"]):
        write_files(tmp_path / f"class/thermal/thermal_zone{number}", type=name, temp=40_000)
    assert celsius(tmp_path).keys() == {"k10temp", "amdgpu"}


def unpack_text_archive(archive, root):
    lines = iter(lzma.decompress(archive.read_bytes()).split(b"\n"))
    for line in lines:
        if line.startswith(b"Path: "):
            path = root / os.fsdecode(line.removeprefix(b"Path: "))
            path.parent.mkdir(parents=True, exist_ok=True)
            kind, _, value = next(lines).partition(b": ")
            if kind == b"SymlinkTo":
                path.symlink_to(os.fsdecode(value))
            else:
                text = b"".join(next(lines) + b"\n" for _ in range(int(value)))
                path.write_bytes(re.sub(rb"EOF\n$", b"", text))


def test_a_real_tree(tmp_path):
    if not (folder := os.environ.get("JTRACE_FIELD_DATA")):
        pytest.skip("JTRACE_FIELD_DATA does not name a folder of public measurements")
    unpack_text_archive(Path(folder, "node-exporter-sys.ttar.xz"), tmp_path)
    sysfs = tmp_path / "sys"
    assert find_channels(sysfs) == []
    assert first_watts(find_batteries(sysfs)) == {"BAT0": 5.002}
    expected = {"coretemp": 55, "coretemp#2": 55, "mt7996_phy0_2": 57, "cpu-thermal": 12.376}
    assert celsius(sysfs).items() >= expected.items()
    assert CpuFrequency(sysfs).read()["cpu_hz_max"] == 1_699_981_000
