"""perf's log of which code each process maps. It outlives the processes, unlike /proc."""

import mmap
import struct
import threading
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from jtrace.kernel.perf_events import open_code_log
from jtrace.kernel.time_namespaces import kernel_monotonic_ns

_RING_BYTES = 512 * 1024
_MAX_SAVED_BYTES = 64 * 2**20
_HEAD_WORD, _TAIL_WORD = 128, 129
_HEADER = struct.Struct("IHH")
_TIME = struct.Struct("Q")
_MMAP2_FIELDS = struct.Struct("8xI4xQQQQQQ8x")
_TASK_FIELDS = struct.Struct("8xIII")
_LOST, _COMM, _EXIT, _FORK, _MMAP2 = 2, 3, 4, 7, 10
_IS_EXEC = 1 << 13


class Mapped(NamedTuple):
    time_ns: int
    pid: int
    start: int
    size: int
    file_offset: int
    device: int
    inode: int
    generation: int
    path: bytes


class Forked(NamedTuple):
    time_ns: int
    pid: int
    parent_pid: int


class Executed(NamedTuple):
    time_ns: int
    pid: int


class Exited(NamedTuple):
    """Of a process's first thread."""

    time_ns: int
    pid: int


class Overflowed(NamedTuple):
    time_ns: int


Change = Mapped | Forked | Executed | Exited | Overflowed


def _change(kind: int, flags: int, record: bytes) -> Change | None:
    (time_ns,) = _TIME.unpack_from(record, len(record) - _TIME.size)
    if kind == _MMAP2:
        path = record[_MMAP2_FIELDS.size :].partition(b"\0")[0]
        return Mapped._make((time_ns, *_MMAP2_FIELDS.unpack_from(record), path))
    pid, parent_pid, thread = _TASK_FIELDS.unpack_from(record)
    if kind == _COMM and flags & _IS_EXEC:
        return Executed(time_ns, pid)
    if kind == _FORK and thread == pid:
        return Forked(time_ns, pid, parent_pid)
    if kind == _EXIT and thread == pid:
        return Exited(time_ns, pid)
    return Overflowed(time_ns) if kind == _LOST else None


def _changes(data: bytes) -> Iterator[Change]:
    offset = 0
    while offset < len(data):
        kind, flags, size = _HEADER.unpack_from(data, offset)
        if change := _change(kind, flags, data[offset : offset + size]):
            yield change
        offset += size


class _Ring:
    def __init__(self, cpu: int, size: int) -> None:
        self._size = size
        self.event = open(open_code_log(cpu), "rb", buffering=0)  # noqa: SIM115
        try:
            self._memory = mmap.mmap(self.event.fileno(), mmap.PAGESIZE + size)
        except OSError:
            self.event.close()
            raise
        self._words = memoryview(self._memory).cast("Q")

    def take(self) -> bytes:
        head, tail = self._words[_HEAD_WORD], self._words[_TAIL_WORD]
        first = mmap.PAGESIZE + tail % self._size
        data = self._memory[first : first + head - tail]
        data += self._memory[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
        self._words[_TAIL_WORD] = head
        return data

    def close(self) -> None:
        self._words.release()
        self._memory.close()
        self.event.close()


class CodeLog:
    """The forks, execs, exits and executable mappings of every process."""

    def __init__(self, ring_bytes: int = _RING_BYTES) -> None:
        self._ring_bytes = ring_bytes
        self._rings: dict[int, _Ring] = {}
        self._saved = bytearray()
        self._too_new: list[Change] = []
        self._lock = threading.Lock()

    def open_on(self, cpu: int) -> None:
        """Also after the CPU has been offline."""
        self.save()
        with self._lock:
            if old := self._rings.pop(cpu, None):
                old.close()
            self._rings[cpu] = _Ring(cpu, self._ring_bytes)

    def descriptors(self) -> list[int]:
        """Each becomes readable when its ring is half full."""
        return [ring.event.fileno() for ring in self._rings.values()]

    def save(self) -> None:
        """Makes room in the kernel. Any thread may call it."""
        with self._lock:
            for ring in self._rings.values() if len(self._saved) < _MAX_SAVED_BYTES else ():
                self._saved += ring.take()

    def take(self) -> list[Change]:
        """In order of time."""
        # A later change may rest on one in a ring that has been read already.
        now_ns = kernel_monotonic_ns()
        self.save()
        with self._lock:
            data, self._saved = bytes(self._saved), bytearray()
        changes = sorted([*self._too_new, *_changes(data)], key=attrgetter("time_ns"))
        self._too_new = [change for change in changes if change.time_ns > now_ns]
        return changes[: len(changes) - len(self._too_new)]

    def close(self) -> None:
        for ring in self._rings.values():
            ring.close()
