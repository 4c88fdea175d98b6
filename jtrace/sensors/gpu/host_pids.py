"""The host's PIDs of the processes in a container, by which NVML knows them."""

from collections.abc import Iterable

from jtrace.kernel.task_usage import TICK_NS, read_stat
from jtrace.kernel.time_namespaces import kernel_boottime_ns, kernel_monotonic_ns, own_offsets
from jtrace.model.accounts import Process

# The ledger's id of a process is its start time plus its host PID, shifted this far.
_PID_SHIFT = 42
_START_TOLERANCE_NS = 20_000_000
_MAX_REMEMBERED = 50_000


def _host_pid(process: Process) -> int | None:
    """None unless the id agrees with the start time in /proc."""
    if not (stat := read_stat(f"/proc/{process.pid}")):
        return None
    since_boot_ns = stat.start_ticks * TICK_NS - own_offsets().boottime_ns
    suspended_ns = kernel_boottime_ns() - kernel_monotonic_ns()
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
