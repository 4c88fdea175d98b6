"""Opening perf events: counters, samplers, and the log of what code is mapped."""

import ctypes
import errno
import os
import struct
import time
from typing import NamedTuple

from jtrace.kernel.files import read_text
from jtrace.kernel.syscalls import syscall

TYPE_HARDWARE = 0
TYPE_SOFTWARE = 1
TYPE_TRACEPOINT = 2
TYPE_CACHE = 3
TYPE_RAW = 4
# Where the config of a hardware or a cache event may name the PMU.
PMU_TYPE_SHIFT = 32

EXCLUDE_USER = 1 << 4
EXCLUDE_KERNEL = 1 << 5
EXCLUDE_HYPERVISOR = 1 << 6

_DISABLED = 1 << 0
_INHERITED = 1 << 1
_PINNED = 1 << 2
_FREQUENCY = 1 << 10
_ENABLED_AT_EXEC = 1 << 12
_MMAP, _COMM, _TASK = 1 << 8, 1 << 9, 1 << 13
_SAMPLE_ID_ALL, _MMAP2, _COMM_EXEC, _USE_CLOCK = 1 << 18, 1 << 23, 1 << 24, 1 << 25
_SAMPLE_TIME = 1 << 2
_SAMPLE_PERIOD = 1 << 8
_READ_WITH_TIMES = 0b11
_READ_GROUP_WITH_TIMES = 0b1011

_ATTRIBUTES = struct.Struct("IIQQQQQ8xQQ20xi")
_FD_CLOEXEC = 8


class Encoding(NamedTuple):
    type: int
    config: int
    config1: int = 0
    config2: int = 0
    exclusions: int = 0
    cpus: frozenset[int] | None = None
    """The CPUs that this encoding is for; None for all."""


DUMMY = Encoding(TYPE_SOFTWARE, 9)


def needed_capability() -> str:
    """The capability that allows every perf event here.

    Debian's and Ubuntu's kernels have levels of paranoia above 2, where CAP_PERFMON is not enough.
    """
    paranoia = int(read_text("/proc/sys/kernel/perf_event_paranoid") or 2)
    return "CAP_SYS_ADMIN" if paranoia > 2 else "CAP_PERFMON"


def _open(
    encoding: Encoding,
    pid: int,
    cpu: int,
    leader: int = -1,
    *,
    flags: int = 0,
    read_format: int = 0,
    frequency_hz: int = 0,
    sample_type: int = 0,
) -> int:
    kind, config, config1, config2, exclusions, _ = encoding
    head = kind, _ATTRIBUTES.size, config, frequency_hz, sample_type, read_format
    attributes = ctypes.create_string_buffer(
        _ATTRIBUTES.pack(*head, exclusions | flags, config1, config2, time.CLOCK_MONOTONIC)
    )
    return syscall("perf_event_open", ctypes.addressof(attributes), pid, cpu, leader, _FD_CLOEXEC)


def _open_on_cpu(encoding: Encoding, cpu: int, **options: int) -> int:
    try:
        return _open(encoding, -1, cpu, **options)
    except FileNotFoundError:
        pmu_type, config = divmod(encoding.config, 1 << PMU_TYPE_SHIFT)
        if not pmu_type or encoding.type not in (TYPE_HARDWARE, TYPE_CACHE):
            raise
    # arm64 refuses a PMU's type before Linux 6.6, "arm_pmu: Add PERF_PMU_CAP_EXTENDED_HW_TYPE
    # capability". Without one, the kernel takes the PMU that serves this CPU.
    return _open(encoding._replace(config=config), -1, cpu, **options)


def open_on_cpu(encoding: Encoding, cpu: int, pinned: bool = False) -> int:
    """Counts everything on that CPU from now on."""
    return _open_on_cpu(encoding, cpu, flags=_PINNED if pinned else 0)


def open_sampler(encoding: Encoding, cpu: int, frequency_hz: int) -> int:
    """Interrupts that CPU. The kernel adapts the period to the frequency."""
    return _open_on_cpu(
        encoding, cpu, flags=_FREQUENCY, frequency_hz=frequency_hz, sample_type=_SAMPLE_PERIOD
    )


def open_code_log(cpu: int) -> int:
    """Logs forks, execs, exits and executable mappings. Each record ends with its time."""
    flags = _MMAP | _MMAP2 | _COMM | _COMM_EXEC | _TASK | _SAMPLE_ID_ALL | _USE_CLOCK
    return _open_on_cpu(DUMMY, cpu, flags=flags, sample_type=_SAMPLE_TIME)


def takes_events(cpu: int) -> bool:
    """False while the CPU is offline, and for a moment after it is listed as online."""
    try:
        os.close(open_on_cpu(DUMMY, cpu))
    except OSError as error:
        return error.errno != errno.ENODEV
    return True


def open_on_thread(encoding: Encoding, thread: int) -> int:
    """Counts that thread alone."""
    return _open(encoding, thread, -1)


def open_on_task(encoding: Encoding, thread: int, *, from_exec: bool) -> int:
    """Counts it, and all that it starts. Reading gives the value, enabled and running times."""
    flags = _INHERITED | (_DISABLED | _ENABLED_AT_EXEC if from_exec else 0)
    return _open(encoding, thread, -1, flags=flags, read_format=_READ_WITH_TIMES)


def open_thread_leader(encoding: Encoding, pinned: bool = False) -> int:
    """Starts a disabled group on the calling thread. A pinned one never takes turns with others.

    Reading it gives 64-bit words: the group's size, its enabled and running times, then the counts.
    """
    flags = _DISABLED | (_PINNED if pinned else 0)
    return _open(encoding, 0, -1, flags=flags, read_format=_READ_GROUP_WITH_TIMES)


def open_thread_member(encoding: Encoding, leader: int) -> int:
    """Counts the calling thread whenever the leader does."""
    return _open(encoding, 0, -1, leader)
