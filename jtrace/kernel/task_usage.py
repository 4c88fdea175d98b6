"""What any user may learn of the work of a process and of a thread."""

import ctypes
import mmap
import os
import re
import struct
import time
from operator import add
from typing import NamedTuple

from jtrace.kernel.syscalls import syscall

TICK_NS = 1_000_000_000 // os.sysconf("SC_CLK_TCK")

# Running totals, in the order of these indexes. One that could not be read is 0.
Amounts = tuple[int, ...]
CPU, FAULTS, SWITCHES, READ, WRITTEN, USER, SYSTEM, MAJOR_FAULTS = range(8)
NOTHING: Amounts = (0,) * 8

_FORKED_WITHOUT_EXEC = 0x40
_PEAK = re.compile(rb"\nVmHWM:\s*(\d+)")
_FILTERS = re.compile(rb"\nSeccomp_filters:\s*(\d+)")
_SWITCHES = re.compile(rb"^(?:non)?voluntary_ctxt_switches:\s*(\d+)", re.MULTILINE)
_STORAGE = re.compile(rb"^(?:read|write)_bytes: (\d+)", re.MULTILINE)
_RUSAGE = struct.Struct("18q")


class Stat(NamedTuple):
    name: bytes
    parent_pid: int
    start_ticks: int
    threads: int
    last_cpu: int
    rss_bytes: int
    has_exited: bool
    has_executed: bool
    own: Amounts
    reaped: Amounts
    """Of the children that it has waited for. In both, times are cut to whole ticks."""


class Status(NamedTuple):
    peak_rss_bytes: int
    """Since its exec."""
    seccomp_filters: int


def read_file(path: str) -> bytes:
    """Empty if the task is gone or private."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
    try:
        return os.read(fd, 16384)
    except OSError:
        return b""
    finally:
        os.close(fd)


def process_cpu_ns(pid: int) -> int | None:
    """The scheduler's figure, with that of threads that are gone. None once it is reaped."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)  # as clock_getcpuclockid makes it
    except OSError:
        return None


def _from_stat(minor: bytes, major: bytes, user: bytes, system: bytes) -> Amounts:
    user_ns, system_ns = int(user) * TICK_NS, int(system) * TICK_NS
    return user_ns + system_ns, int(minor) + int(major), 0, 0, 0, user_ns, system_ns, int(major)


def read_stat(folder: str) -> Stat | None:
    head, _, tail = read_file(f"{folder}/stat").rpartition(b") ")
    if len(words := tail.split()) < 37:
        return None
    threads = int(words[17])
    return Stat(
        name=head.partition(b"(")[2],
        parent_pid=int(words[1]),
        start_ticks=int(words[19]),
        threads=threads,
        last_cpu=int(words[36]),
        rss_bytes=int(words[21]) * mmap.PAGESIZE,
        has_exited=words[0] in b"ZX" and threads <= 1,
        has_executed=not int(words[6]) & _FORKED_WITHOUT_EXEC,
        own=_from_stat(words[7], words[9], words[11], words[12]),
        reaped=_from_stat(words[8], words[10], words[13], words[14]),
    )


def read_status(pid: int) -> Status:
    text = read_file(f"/proc/{pid}/status")
    peak, filters = _PEAK.search(text), _FILTERS.search(text)
    return Status(1024 * int(peak[1]) if peak else 0, int(filters[1]) if filters else 0)


def storage_io(folder: str) -> Amounts:
    """A process's includes that of the children that it has waited for."""
    read, written = map(int, _STORAGE.findall(read_file(f"{folder}/io")) or (0, 0))
    return 0, 0, 0, read, written, 0, 0, 0


def switches_and_io(pid: int, thread: int) -> Amounts:
    folder = f"/proc/{pid}/task/{thread}"
    switches = sum(map(int, _SWITCHES.findall(read_file(f"{folder}/status"))))
    return 0, 0, switches, *storage_io(folder)[READ:]


def thread_usage(pid: int, thread: int) -> Amounts | None:
    folder = f"/proc/{pid}/task/{thread}"
    if not (stat := read_stat(folder)):
        return None
    exact = read_file(f"{folder}/schedstat").split()
    cpu_ns = max(int(exact[0]) if exact else 0, stat.own[CPU])
    return cpu_ns, *map(add, stat.own[1:], switches_and_io(pid, thread)[1:])


def final_usage(child_pid: int) -> tuple[Amounts, int] | None:
    """Of a child that has exited, with those that it waited for, and their peak memory.

    It is left for its owner to wait for.
    """
    info, used = ctypes.create_string_buffer(128), ctypes.create_string_buffer(_RUSAGE.size)
    flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
    try:
        syscall(
            "waitid", os.P_PID, child_pid, ctypes.addressof(info), flags, ctypes.addressof(used)
        )
    except ChildProcessError:
        return None
    if not any(info.raw):
        return None
    words = _RUSAGE.unpack(used.raw)
    user_ns, system_ns = (words[at] * 10**9 + words[at + 1] * 1000 for at in (0, 2))
    faults, switches = words[8] + words[9], words[16] + words[17]
    storage = 512 * words[11], 512 * words[12]
    amounts = user_ns + system_ns, faults, switches, *storage, user_ns, system_ns, words[9]
    return amounts, 1024 * words[4]


def last_pid() -> bytes:
    """It changes with every fork and new thread."""
    return read_file("/proc/loadavg").rpartition(b" ")[2]


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}
