"""Perf counters of the calling thread, in groups that one system call starts, stops or reads."""

import errno
import fcntl
import os
import struct
import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jtrace.kernel import perf_events
from jtrace.kernel.perf_events import Encoding

_ENABLE = 0x2400
_DISABLE = 0x2401
_CORE_TYPES = (perf_events.TYPE_HARDWARE, perf_events.TYPE_CACHE, perf_events.TYPE_RAW)


class GroupReading(NamedTuple):
    enabled_ns: int
    running_ns: int
    values: tuple[int, ...]


def on_core_pmu(encoding: Encoding) -> bool:
    return encoding.type in _CORE_TYPES or encoding.cpus is not None


def _pmu(encoding: Encoding) -> object:
    return encoding.cpus if on_core_pmu(encoding) else encoding.type


def _close_all(fds: list[int]) -> None:
    while fds:
        os.close(fds.pop())


class CounterGroup:
    """Events of one PMU that fit on it together. It starts disabled."""

    def __init__(self, leader: Encoding, pinned: bool) -> None:
        self._leader = leader
        self._fds = [perf_events.open_thread_leader(leader, pinned)]
        self._finalizer = weakref.finalize(self, _close_all, self._fds)
        self._finalizer.atexit = False  # other exit handlers may still read
        # Calls that run no Python code, because they are partly inside what is counted.
        self.enable: Callable[[], object] = partial(fcntl.ioctl, self._fds[0], _ENABLE)
        self.disable: Callable[[], object] = partial(fcntl.ioctl, self._fds[0], _DISABLE)

    def add(self, encoding: Encoding) -> int | None:
        """The new member's place in a reading, or None if it needs another group."""
        if _pmu(encoding) != _pmu(self._leader):
            return None
        try:
            self._fds.append(perf_events.open_thread_member(encoding, self._fds[0]))
        except OSError as error:
            if error.errno in (errno.EINVAL, errno.ENOSPC, errno.E2BIG):
                return None
            raise
        if on_core_pmu(encoding) and not self._gets_scheduled():
            os.close(self._fds.pop())
            return None
        return len(self._fds) - 1

    def _gets_scheduled(self) -> bool:
        """The kernel accepts groups that never run, as when the watchdog holds a counter."""
        before = self.read()
        self.enable()
        self.disable()
        after = self.read()
        return before is not None and after is not None and after.running_ns > before.running_ns

    def read(self) -> GroupReading | None:
        """None once a pinned group has lost its place on the PMU."""
        words = 3 + len(self._fds)
        data = os.read(self._fds[0], 8 * words)
        if not data:
            return None
        fields = struct.unpack(f"{words}Q", data)
        return GroupReading(fields[1], fields[2], fields[3:])

    def close(self) -> None:
        _close_all(self._fds)
        self._finalizer.detach()
