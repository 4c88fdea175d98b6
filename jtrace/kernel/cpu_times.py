"""Where each CPU's time has gone, as any user may read it."""

import os
from typing import NamedTuple

from jtrace.kernel.cgroups import mounted_hierarchies
from jtrace.kernel.files import read_text
from jtrace.kernel.task_usage import TICK_NS
from jtrace.kernel.topology import tickless_cpus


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


class BusyTime(NamedTuple):
    whole_ns: int
    by_cpu_ns: dict[int, int]
    """Of each online CPU."""

    def since(self, earlier: "BusyTime") -> "BusyTime":
        by_cpu_ns = {
            cpu: max(0, busy_ns - earlier.by_cpu_ns.get(cpu, busy_ns))
            for cpu, busy_ns in self.by_cpu_ns.items()
        }
        return BusyTime(max(0, self.whole_ns - earlier.whole_ns), by_cpu_ns)


def _scheduler_sums_path() -> str | None:
    """The file in which cgroup v1 adds up the clocks of all tasks. cgroup v2 has none."""
    if tickless_cpus():  # there the sums lag by a second, and /proc/stat is exact
        return None
    for hierarchy in mounted_hierarchies():
        # Only the true root has this file. A container's root has just its own tasks.
        is_whole = os.path.exists(f"{hierarchy.mount_point}/release_agent")
        if "cpuacct" in hierarchy.controllers and is_whole:
            return f"{hierarchy.mount_point}/cpuacct.usage_percpu"
    return None


class BusyClock:
    """Measures how long the CPUs are busy: by the scheduler's sums if it can, else by /proc/stat.

    /proc/stat charges each whole tick to whatever it interrupts. That is often a brief softirq
    that the tick itself has set off, so a CPU that is nearly idle seems a few percent busier.
    """

    def __init__(self) -> None:
        self._path = _scheduler_sums_path()
        self._sampled, self._exact = self._read()

    def _read(self) -> tuple[BusyTime, BusyTime | None]:
        whole, by_cpu = read_cpu_ticks()
        by_cpu_ns = {cpu: ticks.busy * TICK_NS for cpu, ticks in by_cpu.items()}
        sampled = BusyTime(whole.busy * TICK_NS, by_cpu_ns)
        text = read_text(self._path) if self._path else None
        sums_ns = [int(word) for word in (text or "").split()]
        if len(sums_ns) <= max(by_cpu):
            return sampled, None
        return sampled, BusyTime(sum(sums_ns), {cpu: sums_ns[cpu] for cpu in by_cpu})

    def take(self) -> BusyTime:
        """The time since the last call."""
        sampled_before, exact_before = self._sampled, self._exact
        self._sampled, self._exact = self._read()
        if self._exact and exact_before:
            return self._exact.since(exact_before)
        return self._sampled.since(sampled_before)
