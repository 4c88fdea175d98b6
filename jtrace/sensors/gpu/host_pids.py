"""The host's PIDs of the processes in a container, by which NVML knows them."""

import os
import time
from collections.abc import Iterable

from jtrace.kernel.topology import read_text
from jtrace.model.accounts import Process

_HOST_NAMESPACE_INODE = 0xEFFFFFFC
# The ledger's id of a process is its start time plus its host PID, shifted this far.
_PID_SHIFT = 42
_START_TOLERANCE_NS = 20_000_000
_START_FIELD = 19
_MAX_REMEMBERED = 50_000


def is_in_container() -> bool:
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _HOST_NAMESPACE_INODE
    except FileNotFoundError:  # a kernel with no PID namespaces, or no /proc
        return not os.path.isdir("/proc/self")


def _host_pid(process: Process) -> int | None:
    """None unless the id agrees with the start time in /proc."""
    fields = (read_text(f"/proc/{process.pid}/stat") or "").rpartition(")")[2].split()
    if len(fields) <= _START_FIELD:
        return None
    since_boot_ns = int(fields[_START_FIELD]) * 1_000_000_000 // os.sysconf("SC_CLK_TCK")
    suspended_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME) - time.monotonic_ns()
    for start_ns in (since_boot_ns - suspended_ns, since_boot_ns):
        shifted = (process.id - start_ns + _START_TOLERANCE_NS) % 2**64
        pid, error_ns = divmod(shifted, 1 << _PID_SHIFT)
        if error_ns <= 2 * _START_TOLERANCE_NS:
            return pid
    return None


class HostPids:
    def __init__(self) -> None:
        self._seen_ids: set[int] = set()

    def of_new(self, processes: Iterable[Process]) -> dict[int, int]:
        """By the process's id."""
        if len(self._seen_ids) > _MAX_REMEMBERED:
            self._seen_ids.clear()
        new = {p.id: p for p in processes if p.pid and p.id not in self._seen_ids}
        self._seen_ids.update(new)
        return {key: pid for key, process in new.items() if (pid := _host_pid(process))}
