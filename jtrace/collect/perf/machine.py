"""The work of everyone else: what the CPUs did, less what the target is known to have done."""

import os
from collections import Counter
from collections.abc import Iterator

from jtrace.collect.perf.followed import Followed
from jtrace.kernel import topology
from jtrace.kernel.cpu_times import BusyClock
from jtrace.kernel.task_usage import TICK_NS

# A package and a kind of core.
CpuClass = tuple[int, str]

# The CPUs' figures lag behind the target's. A larger shortfall would hide others' later work.
_MAX_SHORTFALL_NS_PER_CPU = 2 * TICK_NS


class Machine:
    def __init__(self, sysfs: str) -> None:
        self._sysfs = sysfs
        self._classes: dict[int, CpuClass] = {}
        self._clock = BusyClock()
        self._shortfall_ns: Counter[CpuClass] = Counter()
        self._busy_ns: Counter[CpuClass] = Counter()
        self.busy_ns_by_cpu: dict[int, int] = {}
        self.read()

    def _class_of(self, cpu: int) -> CpuClass:
        if cpu not in self._classes:
            self._classes[cpu] = topology.describe_cpu(self._sysfs, cpu)[1:]
        return self._classes[cpu]

    @property
    def is_uniform(self) -> bool:
        return len(self._busy_ns) <= 1

    @property
    def busiest_place(self) -> CpuClass:
        return self._busy_ns.most_common(1)[0][0]

    def read(self) -> None:
        whole_ns, self.busy_ns_by_cpu = self._clock.take()
        self._busy_ns = Counter()
        for cpu, busy_ns in self.busy_ns_by_cpu.items():
            self._busy_ns[self._class_of(cpu)] += busy_ns
        if self.is_uniform:
            only = next(iter(self._busy_ns), (0, ""))
            self._busy_ns[only] = whole_ns

    def places(self, process: Followed) -> dict[CpuClass, int]:
        """Where it most likely ran, with weights."""
        if self.is_uniform:
            return dict.fromkeys(self._busy_ns, 1)
        if process.threads == 1 and process.last_cpu is not None:
            return {self._class_of(process.last_cpu): 1}
        try:
            allowed = os.sched_getaffinity(process.pid) if process.pid else set(self.busy_ns_by_cpu)
        except OSError:
            allowed = set(self.busy_ns_by_cpu)
        weights: Counter[CpuClass] = Counter()
        for cpu in allowed:
            weights[self._class_of(cpu)] += self.busy_ns_by_cpu.get(cpu, 0)
        return weights

    def others_ns(self, target_ns: Counter[CpuClass]) -> Iterator[tuple[CpuClass, int]]:
        limit_ns = _MAX_SHORTFALL_NS_PER_CPU * max(2, len(self.busy_ns_by_cpu))
        for place, busy_ns in self._busy_ns.items():
            rest_ns = busy_ns - target_ns[place] - self._shortfall_ns[place]
            self._shortfall_ns[place] = min(limit_ns, max(0, -rest_ns))
            if rest_ns > 0:
                yield place, rest_ns
