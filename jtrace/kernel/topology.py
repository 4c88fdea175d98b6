"""Which CPUs there are, and in which package."""

import functools
import os
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from jtrace.kernel.files import entries, parse_ranges, read_number, read_text

CORE_PMUS = ("cpu_core", "cpu_atom", "cpu_lowpower")
_SAME_KIND = 0.8


class Cpu(NamedTuple):
    number: int
    package: int
    core_type: str
    """Empty unless the machine has several kinds of core."""


def _cpu_list(path: str) -> list[int]:
    try:
        return parse_ranges(read_text(path) or "")
    except ValueError:
        return []


def online_cpus(sysfs: str = "/sys") -> list[int]:
    return _cpu_list(f"{sysfs}/devices/system/cpu/online")


def present_cpus() -> list[int]:
    return _cpu_list("/sys/devices/system/cpu/present") or list(range(os.cpu_count() or 1))


def tickless_cpus() -> list[int]:
    """Those that stop their tick while one task runs, as the boot option `nohz_full` asks."""
    return _cpu_list("/sys/devices/system/cpu/nohz_full")


def _cpu_folder(sysfs: str, number: int) -> str:
    root = sysfs if os.path.isdir(f"{sysfs}/devices/system/cpu") else "/sys"
    return f"{root}/devices/system/cpu/cpu{number}"


def _thread_siblings(folder: str) -> list[int]:
    if siblings := _cpu_list(f"{folder}/topology/thread_siblings_list"):
        return siblings
    digits = (read_text(f"{folder}/topology/thread_siblings") or "").replace(",", "")
    mask = int(digits, 16) if re.fullmatch("[0-9a-f]+", digits) else 0
    return [number for number in range(mask.bit_length()) if mask >> number & 1]


def _capacity(folder: str) -> int | None:
    return read_number(f"{folder}/cpu_capacity") or read_number(f"{folder}/acpi_cppc/highest_perf")


def _core_type(sysfs: str, number: int) -> str:
    folder = _cpu_folder(sysfs, number)
    devices = folder.removesuffix(f"/system/cpu/cpu{number}")
    for pmu in CORE_PMUS:
        if number in _cpu_list(f"{devices}/{pmu}/cpus"):
            return pmu
    # The best cores of one kind differ by a few percent, so only a wide gap makes another kind.
    own = _capacity(folder)
    best = max(filter(None, _capacities(devices)), default=0) if own else 0
    return f"capacity-{round(10 * own / best) * 10}" if own and own < _SAME_KIND * best else ""


def _cpu_folders(devices: str) -> dict[int, str]:
    parent = f"{devices}/system/cpu"
    names = (name for name in entries(parent) if re.fullmatch("cpu[0-9]+", name))
    return {int(name[3:]): f"{parent}/{name}" for name in names}


@functools.cache
def _capacities(devices: str) -> tuple[int | None, ...]:
    return tuple(map(_capacity, _cpu_folders(devices).values()))


def describe_cpu(sysfs: str, number: int) -> Cpu:
    package = read_number(f"{_cpu_folder(sysfs, number)}/topology/physical_package_id")
    return Cpu(number, package or 0, _core_type(sysfs, number))


def _listed_online(sysfs: str) -> list[int]:
    """For a tree with no `online` list."""
    folders = _cpu_folders(f"{sysfs}/devices").items()
    return sorted(number for number, folder in folders if read_text(f"{folder}/online") != "0")


def read_topology(sysfs: str) -> list[Cpu]:
    """The online CPUs, from `sysfs` if it describes any."""
    numbers = online_cpus(sysfs) or _listed_online(sysfs) or online_cpus() or present_cpus()
    return [describe_cpu(sysfs, number) for number in numbers]


def smt_siblings(sysfs: str, numbers: Collection[int]) -> dict[int, int]:
    """For each CPU that shares its core with another of these, the next one."""
    siblings = {}
    for number in numbers:
        threads = [n for n in _thread_siblings(_cpu_folder(sysfs, number)) if n in numbers]
        if number in threads and len(threads) > 1:
            siblings[number] = threads[(threads.index(number) + 1) % len(threads)]
    return siblings


def core_capacities(sysfs: str, cpus: Iterable[Cpu]) -> dict[str, float]:
    """Each kind of core's top performance, as a share of the best kind's."""
    one_of_each = {cpu.core_type: cpu.number for cpu in cpus}
    found = {kind: _capacity(_cpu_folder(sysfs, n)) or 0 for kind, n in one_of_each.items()}
    if len(found) < 2 or not all(found.values()):
        return {}
    return {kind: capacity / max(found.values()) for kind, capacity in found.items()}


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
