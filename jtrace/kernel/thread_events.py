"""Where one thread's count of an event comes from, so that it is the same with or without root."""

from enum import Enum, auto

from jtrace.errors import UsageError
from jtrace.kernel.event_names import PMU_FOLDER, Event, parse_event, split_modifiers
from jtrace.kernel.perf_events import (
    EXCLUDE_HYPERVISOR,
    EXCLUDE_KERNEL,
    EXCLUDE_USER,
    TYPE_SOFTWARE,
    TYPE_TRACEPOINT,
)

USER_ONLY = EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR


class Accounted(Enum):
    """What the kernel counts for every thread anyway.

    Unprivileged perf does worse: it sees no switches, misses the faults taken inside system calls,
    and its task clock runs short for a thread that sleeps often.
    """

    CPU_TIME = auto()
    FAULTS = auto()
    MINOR_FAULTS = auto()
    MAJOR_FAULTS = auto()
    SWITCHES = auto()


ThreadEvent = Event | Accounted

# The numbers are those of perf_sw_ids in <linux/perf_event.h>.
_ACCOUNTED = {
    0: Accounted.CPU_TIME,
    1: Accounted.CPU_TIME,
    2: Accounted.FAULTS,
    3: Accounted.SWITCHES,
    5: Accounted.MINOR_FAULTS,
    6: Accounted.MAJOR_FAULTS,
}
_SCHEDULER_EVENTS = (3, 4, 11)


def parse_thread_event(name: str, pmu_folder: str = PMU_FOLDER) -> ThreadEvent:
    event = parse_event(name, pmu_folder)
    base, exclusions = split_modifiers(name)
    kind, config, *_ = event.encodings[0]
    software = kind == TYPE_SOFTWARE
    accounted = _ACCOUNTED.get(config) if software else None
    in_kernel = kind == TYPE_TRACEPOINT or (software and config in _SCHEDULER_EVENTS)

    if exclusions is None:
        return accounted or event.excluding(0 if in_kernel else USER_ONLY)
    if in_kernel and exclusions & EXCLUDE_KERNEL:
        raise UsageError(f"{name} leaves out the kernel, where the event happens", f"use {base!r}")
    if in_kernel or not exclusions & (EXCLUDE_USER | EXCLUDE_KERNEL):
        return accounted or event
    if accounted is Accounted.CPU_TIME:
        raise UsageError(f"{base} cannot tell user time from kernel time", f"use {base!r}")
    return event
