"""Paths for the ledger's cgroup ids, also of cgroups that are already gone."""

import os

from jtrace.ebpf.records import CGROUP_V1, CgroupEvent
from jtrace.kernel.cgroups import Hierarchy, find_by_id, mounted_hierarchies
from jtrace.model.settings import Scope
from jtrace.model.text import decode_name, decode_path
from jtrace.model.window import UNKNOWN

_ROOT_ID = 1
_MAX_REMEMBERED = 20_000
_MAX_DEPTH = 64


class CgroupPaths:
    def __init__(self, scope: Scope) -> None:
        mounted = mounted_hierarchies()
        if scope.kind == "cgroup":
            mounted = [h for h in mounted if h.number == scope.cgroup_hierarchy]
        else:
            mounted = [h for h in mounted if not h.number or "cpuacct" in h.controllers]
        self.v2: Hierarchy | None = next((h for h in mounted if not h.number), None)
        self.v1: Hierarchy | None = next((h for h in mounted if h.number), None)
        self._paths: dict[int, str] = {}
        self._removed: dict[int, tuple[int, str]] = {}

    def note_removal(self, event: CgroupEvent) -> None:
        self._removed[event.cgroup] = event.parent, decode_name(event.name)
        if len(self._removed) > _MAX_REMEMBERED:
            del self._removed[next(iter(self._removed))]

    def path(self, cgroup: int, depth: int = 0) -> str:
        if cgroup in self._paths:
            return self._paths[cgroup]
        path = self._find(cgroup)
        if path is None and cgroup in self._removed and depth < _MAX_DEPTH:
            parent, name = self._removed[cgroup]
            path = os.path.join(self.path(parent, depth + 1), name)
        if path is None:
            return "/" if cgroup & ~CGROUP_V1 == _ROOT_ID else UNKNOWN
        if len(self._paths) >= _MAX_REMEMBERED:
            self._paths.clear()
        self._paths[cgroup] = path
        return path

    def _find(self, cgroup: int) -> str | None:
        hierarchy = self.v1 if cgroup & CGROUP_V1 else self.v2
        if hierarchy is None or cgroup in self._removed:
            return None
        path = find_by_id(hierarchy, cgroup & ~CGROUP_V1)
        return path and decode_path(path)
