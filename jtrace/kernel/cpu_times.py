"""Where each CPU's time has gone, from /proc/stat."""

from typing import NamedTuple


class Ticks(NamedTuple):
    busy: int
    idle: int
    stolen: int
    """By a hypervisor."""


def read_cpu_ticks() -> tuple[Ticks, dict[int, Ticks]]:
    """Of all CPUs together, which is cut to whole ticks only once, and of each online one."""
    by_name = {}
    # psutil leaves out the CPUs' numbers, which matter once one goes offline.
    with open("/proc/stat", "rb") as lines:
        for line in lines:
            if not line.startswith(b"cpu"):
                break
            name, *fields = line.split(maxsplit=9)
            user, nice, system, idle, iowait, irq, softirq, steal = map(int, fields[:8])
            by_name[name[3:]] = Ticks(user + nice + system + irq + softirq, idle + iowait, steal)
    return by_name.pop(b""), {int(cpu): ticks for cpu, ticks in by_name.items()}
