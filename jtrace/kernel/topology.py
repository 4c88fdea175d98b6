"""Which CPUs there are, and in which package."""

import os
from typing import NamedTuple

CORE_PMUS = ("cpu_core", "cpu_atom", "cpu_lowpower")


class Cpu(NamedTuple):
    number: int
    package: int
    core_type: str
    """The PMU's name on a hybrid machine; else empty."""


def read_text(path: str) -> str | None:
    try:
        with open(path, errors="replace") as file:
            return file.read(65536).strip()
    except OSError:
        return None


def parse_ranges(text: str) -> list[int]:
    """Reads the kernel's lists, such as `0-11,16`."""
    numbers: list[int] = []
    for part in filter(None, text.split(",")):
        first, _, last = part.partition("-")
        numbers += range(int(first), int(last or first) + 1)
    return numbers


def _cpu_list(path: str) -> list[int]:
    try:
        return parse_ranges(read_text(path) or "")
    except ValueError:
        return []


def online_cpus(sysfs: str = "/sys") -> list[int]:
    return _cpu_list(f"{sysfs}/devices/system/cpu/online")


def present_cpus() -> list[int]:
    return _cpu_list("/sys/devices/system/cpu/present") or list(range(os.cpu_count() or 1))


def describe_cpu(sysfs: str, number: int) -> Cpu:
    if not os.path.isdir(f"{sysfs}/devices/system/cpu"):
        sysfs = "/sys"
    package = read_text(f"{sysfs}/devices/system/cpu/cpu{number}/topology/physical_package_id")
    core_types = (pmu for pmu in CORE_PMUS if number in _cpu_list(f"{sysfs}/devices/{pmu}/cpus"))
    return Cpu(number, int(package) if package and package.isdecimal() else 0, next(core_types, ""))


def read_topology(sysfs: str) -> list[Cpu]:
    """The online CPUs, from `sysfs` if it describes any."""
    numbers = online_cpus(sysfs) or online_cpus() or present_cpus()
    return [describe_cpu(sysfs, number) for number in numbers]


def cpu_identity() -> dict[str, str]:
    """The first processor's lines in /proc/cpuinfo."""
    identity = {}
    with open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            key, colon, value = line.partition(":")
            if not colon:
                break
            identity[key.strip()] = value.strip()
    return identity
