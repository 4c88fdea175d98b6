"""The counters of `perf stat -ddd`."""

from jtrace.collect.bpf.counters import choose_events
from jtrace.kernel.event_names import MAX_EVENTS
from jtrace.kernel.topology import online_cpus
from jtrace.model.report import Metrics

# Where there are too many, the last give way.
_EVENTS = (
    "cycles",
    "instructions",
    "branches",
    "branch-misses",
    "cpu-migrations",
    "L1-dcache-loads",
    "L1-dcache-load-misses",
    "LLC-loads",
    "LLC-load-misses",
    "L1-icache-loads",
    "L1-icache-load-misses",
    "dTLB-loads",
    "dTLB-load-misses",
    "iTLB-loads",
    "iTLB-load-misses",
    "stalled-cycles-frontend",
    "stalled-cycles-backend",
    "L1-dcache-prefetches",
    "L1-dcache-prefetch-misses",
)


def countable(names: tuple[str, ...]) -> tuple[str, ...]:
    cpus = online_cpus() or [0]
    return tuple(name for name in names if choose_events([name], cpus).counted)


def detailed_events() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of those that this machine has: the ones that fit in a trace, and the rest."""
    names = countable(_EVENTS)
    return names[:MAX_EVENTS], names[MAX_EVENTS:]


def counts_of(total: Metrics) -> dict[str, int | None]:
    """The scheduler keeps the first three itself."""
    return {
        "task-clock": round(total.cpu_s * 1e9),
        "context-switches": total.context_switches,
        "page-faults": total.page_faults,
        **total.counters,
    }
