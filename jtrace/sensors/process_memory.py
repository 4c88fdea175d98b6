"""The memory of the target's processes, from /proc."""

import mmap
import re

from jtrace.kernel.processes import process_folder
from jtrace.model.gauges import PSS, RSS, VM_SIZE
from jtrace.sensors.members import Members


def _read(pid: int, name: str) -> bytes:
    """Empty for a process that is gone."""
    try:
        with open(f"{process_folder(pid)}/{name}", "rb", buffering=0) as file:
            return file.read(4096)
    except (FileNotFoundError, ProcessLookupError):
        return b""


class ResidentMemory:
    def __init__(self, members: Members) -> None:
        self._members = members

    def read(self) -> dict[str, int]:
        pages = [fields for pid in self._members.pids() if (fields := _read(pid, "statm").split())]
        size, resident = (sum(int(fields[column]) for fields in pages) for column in (0, 1))
        # Zombies and kernel threads have no address space.
        return {VM_SIZE: size * mmap.PAGESIZE, RSS: resident * mmap.PAGESIZE} if size else {}


class ProportionalMemory:
    """Apart from the rest, because the kernel walks every page for it."""

    def __init__(self, members: Members) -> None:
        self._members = members

    def read(self) -> dict[str, int]:
        rollups = (_read(pid, "smaps_rollup") for pid in self._members.pids())
        kibibytes = [int(n) for text in rollups for n in re.findall(rb"\nPss: +(\d+) kB", text)]
        return {PSS: 1024 * sum(kibibytes)} if kibibytes else {}
