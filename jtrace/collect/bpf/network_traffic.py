"""Which cgroup a network namespace's bytes belong to, and in which window."""

import os
import time
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from jtrace.collect.bpf.cgroup_paths import CgroupPaths
from jtrace.collect.bpf.network_changes import Change, NetworkChanges
from jtrace.collect.bpf.network_watcher import SHORTEST_GAP_S, Missed, NetworkWatcher
from jtrace.kernel.bpf_syscall import Map
from jtrace.kernel.processes import network_of
from jtrace.model.window import UNKNOWN, Traffic, Window

# A reading is made this long before an interval ends, so that it is ready by then.
_LEAD_S = 0.05
_BASELINE_WAIT_S = 1.0
_LAST_READING_WAIT_S = 10.0
_REMEMBERED_CGROUPS = 4096

_SHARED_NOTE = (
    "Some cgroups share a network namespace. Its bytes are in the row of the nearest cgroup "
    "above them all."
)
_MIXED_NOTE = (
    "Some cgroups with network bytes also hold processes on the host's network, whose traffic is "
    "not counted."
)
_DENIED_NOTE = "Containers' network bytes are unknown: reading them needs root or CAP_SYS_ADMIN."


def _common_ancestor(paths: set[str]) -> str:
    return UNKNOWN if UNKNOWN in paths else os.path.commonpath(paths)


class NetworkTraffic:
    def __init__(self, events: Map, cgroups: CgroupPaths, host_networks: Iterable[int]) -> None:
        self._cgroups = cgroups
        self._host_networks = set(host_networks) - {0}
        self._is_mixed = lru_cache(_REMEMBERED_CGROUPS)(self._has_host_processes)
        self._changes = NetworkChanges()
        self._watcher = NetworkWatcher(events, self._changes.add)
        self._begun_at = self._due_at = 0.0

    def _has_host_processes(self, cgroup: int) -> bool:
        """As has the session of someone who has only stepped into a container's namespace."""
        return not self._host_networks.isdisjoint(map(network_of, self._cgroups.pids(cgroup)))

    def _owner(self, change: Change, notes: set[str]) -> str | None:
        own = ({each for each in cgroups if not self._is_mixed(each)} for cgroups in change.cgroups)
        if not (cgroups := next(filter(None, own), None)):
            if not (change.rx_bytes or change.tx_bytes):
                return None
            notes.add(_MIXED_NOTE)
            cgroups = set(next(filter(None, change.cgroups)))
        if len(cgroups) > 1:
            notes.add(_SHARED_NOTE)
        return _common_ancestor(set(map(self._cgroups.path, cgroups)))

    def _schedule(self, window: Window, interval_end_ns: int) -> None:
        if window.is_last:
            if not self._watcher.finish().wait(_LAST_READING_WAIT_S):
                self._changes.add(Missed(OSError("the last reading took too long")))
            return
        if window.warm_up:
            self._watcher.restart(_BASELINE_WAIT_S)
            self._begun_at = time.monotonic()
        due_at = interval_end_ns / 1e9 - _LEAD_S
        if window.warm_up or abs(due_at - self._due_at) >= SHORTEST_GAP_S:
            self._due_at = due_at
            self._watcher.read_at(due_at)

    def complete(self, window: Window, interval_end_ns: int) -> Window:
        """`interval_end_ns` is that of the interval that is under way after the window."""
        self._schedule(window, interval_end_ns)
        if window.warm_up or not (results := self._changes.take()):
            return window
        received, sent = Counter[str](), Counter[str]()
        lost, notes = Counter(window.lost), set[str]()
        for result in results:
            if isinstance(result, str):
                lost[result] += 1
            elif isinstance(result, Change):
                if result.read_at > self._begun_at and (path := self._owner(result, notes)):
                    received[path] += result.rx_bytes
                    sent[path] += result.tx_bytes
            elif isinstance(result.error, PermissionError):
                notes.add(_DENIED_NOTE)
            else:
                lost["network_namespaces"] += 1
                if error := result.error:
                    notes.add(f"Some network namespaces are not read: {error.strerror or error}.")
        return window._replace(
            traffic=tuple(Traffic(path, received[path], sent[path]) for path in received),
            lost=dict(lost),
            notes=(*window.notes, *sorted(notes)),
        )

    def close(self) -> None:
        self._watcher.close(_BASELINE_WAIT_S)
