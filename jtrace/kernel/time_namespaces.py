"""Clocks in a time namespace.

Such a namespace shifts the monotonic and boot clocks of its processes. BPF programs and perf's
records know nothing of it: they have the kernel's own clocks.
"""

import functools
import time
from typing import NamedTuple


class ClockOffsets(NamedTuple):
    """What a process's clocks show beyond the kernel's."""

    monotonic_ns: int = 0
    boottime_ns: int = 0


@functools.cache
def own_offsets() -> ClockOffsets:
    """Those of this process. They are 0 on a kernel without time namespaces."""
    try:
        with open("/proc/self/timens_offsets") as file:
            rows = [line.split() for line in file]
    except FileNotFoundError:
        return ClockOffsets()
    return ClockOffsets(*(int(seconds) * 10**9 + int(ns) for _, seconds, ns in rows))


def kernel_monotonic_ns() -> int:
    """Now, on the clock of perf's records and of sampled stacks."""
    return time.monotonic_ns() - own_offsets().monotonic_ns


def kernel_boottime_ns() -> int:
    """Now, on the clock by which the kernel dates a task's birth."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) - own_offsets().boottime_ns
