import pytest

from jtrace.kernel.topology import Cpu
from jtrace.sensors.host import describe_host

CPUS = [Cpu(number, 0, "") for number in range(3)]
BATTERY = {"BAT0/type": "Battery", "BAT0/status": "Discharging"}


def host_with(sysfs, folder, files):
    for name, text in files.items():
        (sysfs / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (sysfs / folder / name).write_text(f"{text}\n")
    return describe_host(CPUS, {}, str(sysfs))


def test_each_governor_is_named_once(tmp_path):
    assert host_with(tmp_path, "", {}).governor is None
    names = enumerate(("powersave", "performance", "powersave"))
    files = {f"cpu{number}/cpufreq/scaling_governor": name for number, name in names}
    assert host_with(tmp_path, "devices/system/cpu", files).governor == "performance,powersave"


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({}, None),
        (BATTERY, "battery"),
        (BATTERY | {"BAT0/status": "Full"}, "mains"),
        (BATTERY | {"BAT0/scope": "Device"}, None),
        (BATTERY | {"AC/online": 0}, "battery"),
        (BATTERY | {"AC/online": 0, "usb/online": 1}, "mains"),
        ({"usb/online": 0}, None),
    ],
)
def test_mains_or_battery(tmp_path, files, source):
    assert host_with(tmp_path, "class/power_supply", files).power_source == source
