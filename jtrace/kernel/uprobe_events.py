"""Uprobes as perf events that run no program."""

import ctypes
import os

from jtrace.kernel.bpf_syscall import ProbePoint
from jtrace.kernel.perf_events import Encoding, open_on_thread

_PMU_TYPE = "/sys/bus/event_source/devices/uprobe/type"
_SEMAPHORE_SHIFT = 32


def open_uprobe(path: str, point: ProbePoint, thread: int) -> int:
    """Plants a probe in the thread's process, until the descriptor is closed."""
    with open(_PMU_TYPE) as file:
        pmu_type = int(file.read())
    text = ctypes.create_string_buffer(os.fsencode(path))
    config = point.semaphore_offset << _SEMAPHORE_SHIFT
    return open_on_thread(
        Encoding(pmu_type, config, ctypes.addressof(text), point.file_offset), thread
    )
