"""Both Python ends of markers/ring.h: the tracer's, and that of a program in a session.

It is System V memory, because that needs no descriptor, which a program might close or take for its
own, and no file, which a killed tracer would leave behind.
"""

import ctypes
import functools
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator
from ctypes import c_int, c_long, c_size_t, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any, NamedTuple

from jtrace.errors import JtraceError
from jtrace.kernel.own_process import seccomp_filters
from jtrace.kernel.syscalls import checked, libc
from jtrace.kernel.time_namespaces import own_offsets
from jtrace.target.preload import LIBRARY

# Its writer was killed in the middle, or is stopped.
_UNSEALED_PATIENCE_NS = 500_000_000
_MAX_RINGS = 4
_VARIABLE = "JTRACE_CHANNEL"
_CHUNK_BYTES = 1 << 20
_COST_TRIAL_MARKERS = 500
_IPC_PRIVATE, _IPC_RMID, _IPC_SET, _IPC_STAT = 0, 0, 1, 2
_SHM_NORESERVE = 0o10000
_OWNER_OFFSET = 4

_EVENT = struct.Struct("8xHHHHIIIIQQQ8Q8x")
REAPED_USAGE = struct.Struct("9Q")

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "jtrace_listen": (c_int, c_long, c_uint64),
    "jtrace_stop_listening": (None, c_int),
    "jtrace_take": (c_uint64, c_void_p, c_void_p, c_uint64, c_int, c_uint64),
    "jtrace_wait": (c_uint32, c_void_p, c_uint32, c_long),
    "jtrace_wake": (None, c_void_p),
    "jtrace_marker_cost_ns": (c_uint64, c_void_p, c_int),
}

_joining = threading.Lock()


class Kind(IntEnum):
    """As in markers/kinds.h."""

    PHASE = 0
    ZONE_BEGIN = 1
    ZONE_END = 2
    ZONE_CANCEL = 3
    ZONE_DROP = 4
    ZONE_SUSPEND = 5
    ZONE_RESUME = 6
    NOTICE = 7
    PHASE_RESET = 8
    PHASE_FOUND = 9
    FORKED = 10
    EXECUTED = 11
    READING = 12
    SANDBOXING = 13
    EXITING = 14


class Unheard(IntEnum):
    """What the ring counts because it cannot be told, as in markers/kinds.h."""

    SANDBOXED_LOADS = 0
    SANDBOXED_MARKERS = 1
    UNREACHED_PROGRAMS = 2
    FOREIGN_MARKER_FILES = 3
    SHORT_OF_MEMORY = 4


class Event(NamedTuple):
    kind: int
    pid: int
    thread: int
    parent_pid: int
    time_ns: int
    token: int
    size_bytes: int
    """Outside zones, these two are the memory in use and its peak."""
    usage: tuple[int, ...]
    name: bytes | None
    detail: bytes


class Address(NamedTuple):
    id: int
    secret: int


class _Header(ctypes.Structure):
    """The start of `struct ring`."""

    _fields_ = (
        ("secret", c_uint64),
        ("pid_namespace", c_uint64),
        ("ipc_namespace", c_uint64),
        ("owner_uid", c_uint64),
        ("clock_offset_ns", c_long),
        ("dropped_zones", c_uint64),
        ("dropped_others", c_uint64),
        ("strangers", c_uint64),
        ("unheard", c_uint64 * len(Unheard)),
        ("head", c_uint64),
        ("tail", c_uint64),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    # Under another jtrace it is preloaded, and a second copy would take the markers from it.
    is_loaded = hasattr(libc, "jtrace_listen")
    library = ctypes.CDLL(None if is_loaded else LIBRARY, os.RTLD_GLOBAL)
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def _ring_bytes() -> int:
    return c_uint64.in_dll(_library(), "jtrace_ring_bytes").value


def _new_memory(owner_uid: int | None) -> tuple[int, int]:
    """Its id and address. The kernel frees it when the last process that has it is gone."""
    memory_id = checked(libc.shmget(_IPC_PRIVATE, c_size_t(_ring_bytes()), 0o600 | _SHM_NORESERVE))
    try:
        libc.shmat.restype = c_long
        address = checked(libc.shmat(memory_id, None, 0))
        if owner_uid is not None:
            status = ctypes.create_string_buffer(256)
            checked(libc.shmctl(memory_id, _IPC_STAT, status))
            struct.pack_into("I", status, _OWNER_OFFSET, owner_uid)
            checked(libc.shmctl(memory_id, _IPC_SET, status))
    finally:
        libc.shmctl(memory_id, _IPC_RMID, None)
    return memory_id, address


def _events_in(data: bytes) -> Iterator[Event]:
    at = 0
    while at < len(data):
        words = _EVENT.unpack_from(data, at)
        size, kind, name_bytes, detail_bytes, pid, thread, parent_pid, has_name = words[:8]
        detail_at = at + _EVENT.size + name_bytes
        name = data[detail_at - name_bytes : detail_at] if has_name else None
        detail = data[detail_at : detail_at + detail_bytes]
        fields = kind, pid, thread, parent_pid, words[8], words[9], words[10], words[11:]
        yield tuple.__new__(Event, (*fields, name, detail))
        at += size


class Channel:
    def __init__(self, owner_uid: int | None = None) -> None:
        pid_namespace = os.stat("/proc/self/ns/pid").st_ino
        ipc_namespace = os.stat("/proc/self/ns/ipc").st_ino
        memory_id, self._ring = _new_memory(owner_uid)
        self.address = Address(memory_id, int.from_bytes(os.urandom(8)) | 1)
        self._header = _Header.from_address(self._ring)
        self._header.secret, self._header.pid_namespace = self.address.secret, pid_namespace
        self._header.ipc_namespace = ipc_namespace
        self._header.owner_uid = os.geteuid() if owner_uid is None else owner_uid
        self._header.clock_offset_ns = own_offsets().monotonic_ns
        self._buffer = (c_uint64 * (_CHUNK_BYTES // 8))()
        self._bell = 0
        self._opened_ns = time.monotonic_ns()
        self.seccomp_filters = seccomp_filters()
        """A program that starts under more does not join."""
        self._stuck: tuple[int, int] | None = None

    def variables(self) -> dict[str, str]:
        """Tracers around this one go on hearing the command."""
        own = f"{self.address.id}:{self.address.secret}:{self.seccomp_filters}"
        return {_VARIABLE: ",".join(filter(None, [own, os.environ.get(_VARIABLE)]))}

    @property
    def dropped_zones(self) -> int:
        """After the first, every zone marker is dropped."""
        return int(self._header.dropped_zones)

    @property
    def dropped_others(self) -> int:
        return int(self._header.dropped_others)

    @property
    def strangers(self) -> int:
        """Not 0 if a program went unheard, being in another PID namespace or on another clock."""
        return int(self._header.strangers)

    def unheard(self, cause: Unheard) -> int:
        return int(self._header.unheard[cause])

    def wait(self, limit_ns: int) -> None:
        """Until a phase begins, there is much to read, or `wake` is called."""
        self._bell = _library().jtrace_wait(self._ring, self._bell, limit_ns)

    def wake(self) -> None:
        _library().jtrace_wake(self._ring)

    def _has_lost_patience(self) -> bool:
        tail, now_ns = self._header.tail, time.monotonic_ns()
        if not self._stuck or self._stuck[0] != tail:
            self._stuck = tail, now_ns
        return now_ns - self._stuck[1] > _UNSEALED_PATIENCE_NS

    def events(self, *, is_last: bool = False) -> Iterator[Event]:
        """Those that are there now, however many more come meanwhile."""
        head, left_bytes = self._header.head, _ring_bytes()
        while self._header.tail < head and left_bytes > 0:
            skips = is_last or self._has_lost_patience()
            size = _library().jtrace_take(
                self._ring, self._buffer, _CHUNK_BYTES, skips, self._opened_ns
            )
            if not size:
                return
            left_bytes -= size
            yield from _events_in(ctypes.string_at(self._buffer, size))

    def close(self) -> None:
        self._header.secret = 0
        libc.shmdt(c_void_p(self._ring))


def marker_cost_ns() -> int:
    scratch = ctypes.create_string_buffer(_COST_TRIAL_MARKERS * _EVENT.size + 4096)
    return int(_library().jtrace_marker_cost_ns(scratch, _COST_TRIAL_MARKERS))


def join(address: Address) -> Callable[[], None]:
    """Sends this process's markers there, until the result is first called."""
    with _joining:
        slots = [_library().jtrace_listen(*address)]
    if slots[0] < 0:
        raise JtraceError(
            f"without BPF, a process can be in {_MAX_RINGS} traces at once, and needs /proc",
            "end another session first",
        )

    def leave() -> None:
        with _joining:
            while slots:
                _library().jtrace_stop_listening(slots.pop())

    return leave
