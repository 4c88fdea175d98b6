"""What the ledger is loaded with.

The kernel takes long to verify it. So this imports little, and the load goes on in a thread while
the rest of jtrace is imported.
"""

import os
from contextlib import ExitStack

from jtrace.collect.bpf.counters import choose_events
from jtrace.collect.bpf.ledger import Ledger
from jtrace.ebpf import records
from jtrace.kernel import libbpf, open_files, topology
from jtrace.kernel.bpf_features import probe_features
from jtrace.kernel.cgroups import Hierarchy, mounted_hierarchies
from jtrace.kernel.processes import network_of
from jtrace.kernel.time_namespaces import own_offsets
from jtrace.model.settings import Scope, Settings, ZoneMode


def _zone_mode(settings: Settings, scope: Scope) -> ZoneMode:
    if settings.zones is not None:
        return "always" if settings.zones else "never"
    if scope.kind != "all":
        return "always"
    has_given_zones = settings.usdt_zones or settings.function_zones
    return "on demand" if settings.is_watched and not has_given_zones else "never"


def hierarchies_for(scope: Scope) -> tuple[Hierarchy | None, Hierarchy | None]:
    """v2, and the v1 hierarchy that stands in for it."""
    mounted = mounted_hierarchies()
    if scope.kind == "cgroup":
        mounted = [h for h in mounted if h.number == scope.cgroup_hierarchy]
    else:
        mounted = [h for h in mounted if not h.number or "cpuacct" in h.controllers]
    v2 = next((h for h in mounted if not h.number), None)
    return v2, next((h for h in mounted if h.number), None)


class LedgerPlan:
    def __init__(self, settings: Settings, scope: Scope) -> None:
        open_files.require_room(open_files.FOR_A_TRACE)
        self.possible_cpus = libbpf.possible_cpus()
        self.features = probe_features()
        self.online_cpus = set(topology.online_cpus() or topology.present_cpus())
        self.events = choose_events(settings.events, sorted(self.online_cpus))
        self.hierarchies = hierarchies_for(scope)
        self.host_networks = network_of("self"), network_of(1)
        self.siblings = topology.smt_siblings(settings.sysfs, topology.present_cpus())
        self.zone_mode = _zone_mode(settings, scope)
        has_zones = self.zone_mode != "never" or settings.usdt_zones or settings.function_zones
        with ExitStack() as cleanup:
            self.ledger = Ledger(
                self._config(scope), self.features, cleanup, has_zones=bool(has_zones)
            )
            self._cleanup = cleanup.pop_all()

    def _config(self, scope: Scope) -> records.Config:
        v2, v1 = self.hierarchies
        return records.Config(
            target_cgroup=scope.cgroup_id | (records.CGROUP_V1 if scope.cgroup_hierarchy else 0),
            clock_offset_ns=own_offsets().monotonic_ns,
            target_kind=records.TargetKind[f"TARGET_{scope.kind.upper()}"],
            root_pid=scope.pid,
            tracer_pid=os.getpid(),
            v1_hierarchy=v1.number if v1 else records.NO_HIERARCHY,
            use_v2=v2 is not None,
            counters=len(self.events.counted),
            possible_cpus=self.possible_cpus,
            has_fetch_atomics=self.features.fetch_atomics,
            has_counter_times=self.features.counter_times,
            follow_occurrences=scope.kind != "all",
            is_arm64=os.uname().machine == "aarch64",
            # An offline CPU hides its siblings.
            has_siblings=bool(self.siblings or set(topology.present_cpus()) - self.online_cpus),
            has_tickless_cpus=bool(topology.tickless_cpus()),
            has_many_users=scope.kind in ("all", "cgroup"),
            own_network=self.host_networks[0],
            host_network=self.host_networks[1],
        )

    def close(self) -> None:
        """A second call does nothing."""
        self._cleanup.close()
