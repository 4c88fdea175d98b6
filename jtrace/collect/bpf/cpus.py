"""The ledger's CPUs: their kinds, their counters, and what each has run, as they come and go."""

from jtrace.collect.bpf.counters import CpuCounters
from jtrace.collect.bpf.ledger import Fields
from jtrace.collect.bpf.plan import LedgerPlan
from jtrace.ebpf.records import SharedAccount
from jtrace.kernel import topology
from jtrace.kernel.perf_events import takes_events
from jtrace.model.accounts import Usage
from jtrace.model.window import Background


class Cpus:
    def __init__(self, plan: LedgerPlan, sysfs: str) -> None:
        self._ledger = ledger = plan.ledger
        self._sysfs = sysfs
        self.online = plan.online_cpus
        self.classes: list[tuple[int, str]] = []
        """Each package and core type, by the ledger's number for it."""
        self._class_by_cpu = {cpu: self._classify(cpu) for cpu in topology.present_cpus()}
        self._siblings = plan.siblings
        self._busy_so_far_ns = [0] * plan.possible_cpus
        self._shared_so_far: dict[tuple[SharedAccount, int], Fields] = {}
        self._counters = CpuCounters(
            plan.events.counted,
            ledger.object.map("perf_events"),
            plan.possible_cpus,
            # Without its times, a counter that took turns would be too low, unnoticed.
            pinned=not plan.features.counter_times,
        )
        self._lives: dict[int, int] = {}

    @property
    def lives(self) -> frozenset[tuple[int, int]]:
        """Each CPU with a number that is new whenever its perf events must be opened again."""
        return frozenset(self._lives.items())

    def _classify(self, cpu: int) -> int:
        _, package, core_type = topology.describe_cpu(self._sysfs, cpu)
        if (package, core_type) not in self.classes:
            self.classes.append((package, core_type))
        return self.classes.index((package, core_type))

    def open_counters(self) -> None:
        """It is slow, so it comes before the ledger begins. `start_counting` comes after."""
        lives = self._ledger.cpu_words().lives
        self._lives = {cpu: lives[cpu] for cpu in self.online if self._counters.open_on(cpu)}

    def start_counting(self) -> None:
        self._lives = {
            cpu: life for cpu, life in self._lives.items() if self._ledger.start_counting(cpu, life)
        }

    def follow_hotplug(self) -> bool:
        """Returns whether a CPU has come online."""
        has_come = False
        busy_by_cpu_ns, lives = self._ledger.cpu_words()
        for cpu, busy_ns in enumerate(busy_by_cpu_ns):
            if self._lives.get(cpu) == lives[cpu] or busy_ns == self._busy_so_far_ns[cpu]:
                continue
            is_open = takes_events(cpu) and self._counters.open_on(cpu)
            if is_open and self._ledger.start_counting(cpu, lives[cpu]):
                self._lives[cpu] = lives[cpu]
                self._class_by_cpu[cpu] = self._classify(cpu)
                self._siblings |= topology.smt_siblings(self._sysfs, self._class_by_cpu)
                has_come = True
        return has_come

    def flush(self, *, is_last: bool = False) -> None:
        self.online = self._ledger.flush(self._class_by_cpu, self._siblings, is_last=is_last)

    def take_busy_ns(self) -> dict[int, int]:
        """Of each online CPU, since the last call."""
        earlier_ns, self._busy_so_far_ns = self._busy_so_far_ns, self._ledger.cpu_words().busy_ns
        return {
            cpu: max(0, self._busy_so_far_ns[cpu] - earlier_ns[cpu]) for cpu in sorted(self.online)
        }

    def take_shared(self, which: SharedAccount) -> tuple[Background, ...]:
        """What that account has gained since the last call, for each class of CPU."""
        by_class: dict[int, list[int]] = {}
        for cpu, totals in enumerate(self._ledger.shared_totals(which)):
            earlier = self._shared_so_far.get((which, cpu)) or (0,) * len(totals)
            if totals != earlier:
                self._shared_so_far[which, cpu] = totals
                sums = by_class.setdefault(self._class_by_cpu.get(cpu, 0), [0] * len(totals))
                sums[:] = (
                    so_far + new - old
                    for so_far, new, old in zip(sums, totals, earlier, strict=True)
                )
        return tuple(Background(Usage.of(sums), *self.classes[c]) for c, sums in by_class.items())
