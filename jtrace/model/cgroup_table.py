"""Cgroups over a trace, in bounded memory."""

from collections import Counter
from collections.abc import Mapping
from posixpath import dirname, join

from jtrace.model.accounts import OTHER
from jtrace.model.report import CgroupRow
from jtrace.model.settings import Setup
from jtrace.model.tally import Basis, Tally
from jtrace.model.tenants import tenant_of
from jtrace.model.window import CgroupName, Window

MAX_CGROUPS = 10_000
MAX_REMOVED_CGROUPS = 1000
_REMOVED = "(removed)"


class _Entry:
    __slots__ = ("rx_bytes", "tally", "tx_bytes")

    def __init__(self) -> None:
        self.tally = Tally()
        self.rx_bytes: int | None = None
        self.tx_bytes: int | None = None

    def add_traffic(self, rx_bytes: int, tx_bytes: int) -> None:
        self.rx_bytes = (self.rx_bytes or 0) + rx_bytes
        self.tx_bytes = (self.tx_bytes or 0) + tx_bytes


class CgroupTable:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._by_path: dict[str, _Entry] = {}
        self._heir_by_removed: dict[str, str] = {}
        """An heir is a cgroup above, which was still there when last heard of."""
        self._names: dict[str, CgroupName] = {}
        self._last_names: Mapping[str, CgroupName] = {}
        self._rows_by_tenant: Counter[str] = Counter()
        """Counted only while room is short."""
        self.overflows = 0

    def _tenant(self, path: str) -> str:
        name = self._names.get(path)
        return tenant_of(path, name.workload if name else path)

    def _take_room(self, path: str) -> bool:
        """The last tenth of the table is kept for tenants that hold fewer rows than are free."""
        free = MAX_CGROUPS - len(self._by_path)
        if free > MAX_CGROUPS // 10:
            self._rows_by_tenant.clear()
            return True
        self._rows_by_tenant = self._rows_by_tenant or Counter(map(self._tenant, self._by_path))
        tenant = self._tenant(path)
        if has_room := self._rows_by_tenant[tenant] < free:
            self._rows_by_tenant[tenant] += 1
        return has_room

    def _entry(self, path: str) -> _Entry:
        if path not in self._by_path and not self._take_room(path):
            self.overflows += 1
            path = OTHER
        if path not in self._by_path:
            self._by_path[path] = _Entry()
        return self._by_path[path]

    def add(self, path: str, tally: Tally) -> None:
        self._entry(path).tally.add(tally)

    def add_window(self, window: Window) -> None:
        if window.cgroup_names is not self._last_names:  # unlike most windows of a recording
            self._names.update(window.cgroup_names)
            self._last_names = window.cgroup_names
        for path in window.new_cgroups:
            self._heir_by_removed.pop(path, None)
        for path in window.removed_cgroups:
            if len(dirname(path)) < len(path):
                self._heir_by_removed[path] = dirname(path)
        for path, rx_bytes, tx_bytes in () if window.warm_up else window.traffic:
            self._entry(path).add_traffic(rx_bytes, tx_bytes)

    @property
    def is_full(self) -> bool:
        return len(self._heir_by_removed) > 2 * MAX_REMOVED_CGROUPS or self._has_stray_names

    @property
    def _has_stray_names(self) -> bool:
        return len(self._names) > 2 * MAX_CGROUPS + len(self._last_names)

    def _living_heir(self, path: str) -> str:
        while path in self._heir_by_removed:
            path = self._heir_by_removed[path]
        return path

    def trim(self) -> None:
        """All but the costliest removed cgroups merge, below the nearest one that is left."""
        if self._has_stray_names:
            kept = self._by_path.keys() | self._last_names.keys()
            self._names = {path: name for path, name in self._names.items() if path in kept}
        if len(self._heir_by_removed) <= MAX_REMOVED_CGROUPS:
            return
        heirs = {
            path: self._living_heir(removed)
            for removed in self._heir_by_removed
            for path in (removed, join(removed, _REMOVED))
            if path in self._by_path
        }
        tallies = {path: self._by_path[path].tally for path in heirs}
        by_cost = sorted(heirs, key=lambda p: (tallies[p].gpu_uj, tallies[p].cpu_ns), reverse=True)
        for path in by_cost[MAX_REMOVED_CGROUPS:]:
            entry = self._by_path.pop(path)
            self._names.pop(path, None)
            merged = self._entry(join(heirs.pop(path), _REMOVED))
            merged.tally.add(entry.tally)
            if entry.rx_bytes is not None:
                merged.add_traffic(entry.rx_bytes, entry.tx_bytes or 0)
        self._heir_by_removed = heirs
        self._rows_by_tenant.clear()

    def rows(self, basis: Basis | None, *, knows_gpu: bool) -> tuple[CgroupRow, ...]:
        self.trim()
        entries = sorted(self._by_path.items(), key=lambda item: item[1].tally.cpu_ns, reverse=True)
        return tuple(
            CgroupRow(
                path,
                entry.tally.metrics(self._setup, basis, knows_gpu=knows_gpu),
                *self._names.get(path, ()),
            )._replace(net_rx_bytes=entry.rx_bytes, net_tx_bytes=entry.tx_bytes)
            for path, entry in entries
        )
