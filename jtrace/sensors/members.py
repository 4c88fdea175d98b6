"""Which processes are in the target just now."""

import os
from collections.abc import Iterable, Set
from contextlib import suppress

from jtrace.kernel.cgroups import find_by_id, mounted_hierarchies
from jtrace.model.accounts import Owner
from jtrace.model.settings import Scope


def _pids_in(path: str) -> list[int]:
    try:
        with open(path, "rb") as file:
            return [int(word) for word in file.read().split()]
    except OSError:
        return []


def _children(pid: int) -> list[int]:
    with suppress(OSError):
        threads = os.listdir(f"/proc/{pid}/task")
        return [child for t in threads for child in _pids_in(f"/proc/{pid}/task/{t}/children")]
    return []


def _descendants_by_scanning(pid: int) -> list[int]:
    import psutil

    try:
        return [child.pid for child in psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def cgroup_of(scope: Scope) -> tuple[str, str] | None:
    """The path and the folder of a target that is a cgroup."""
    for hierarchy in mounted_hierarchies() if scope.kind == "cgroup" else ():
        if hierarchy.number == scope.cgroup_hierarchy and (
            path := find_by_id(hierarchy, scope.cgroup_id)
        ):
            return path, hierarchy.folder(path)
    return None


class Members:
    def __init__(self, scope: Scope) -> None:
        self._cgroup = cgroup_of(scope)
        self._pid_by_id: dict[int, int] = {}
        self._known = frozenset([scope.pid] if scope.pid else [])
        self._root = self._known
        self._lists_children = os.path.exists("/proc/thread-self/children")
        # Until its exec, a launched command is a copy of the tracer.
        self.have_begun = scope.kind != "launched"

    def follow(self, owners: Iterable[Owner]) -> None:
        """The ledger knows orphans too."""
        if self._cgroup:
            return
        for process in (owner.process for owner in owners):
            if process.exited:
                self._pid_by_id.pop(process.id, None)
            elif process.pid:
                self._pid_by_id[process.id] = process.pid
        self._known = self._root.union(self._pid_by_id.values())

    def pids(self) -> Set[int]:
        """May be called from any thread."""
        if not self.have_begun:
            return set()
        if self._cgroup:
            folders = (folder for folder, _, _ in os.walk(self._cgroup[1]))
            return {pid for folder in folders for pid in _pids_in(f"{folder}/cgroup.procs") if pid}
        if not self._lists_children:
            return self._known.union(*map(_descendants_by_scanning, self._root)) - {os.getpid()}
        found: set[int] = set()
        unvisited = list(self._known)
        while unvisited:
            pid = unvisited.pop()
            if pid not in found and pid != os.getpid():
                found.add(pid)
                unvisited += _children(pid)
        return found
