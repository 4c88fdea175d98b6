"""The metrics that each source gives for an occurrence. docs/python.md lists them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from jtrace.api.gpu_metrics import gpu_metrics
from jtrace.api.results import Basis, Metric, Phase, Source
from jtrace.model import gauges
from jtrace.model.gauge_shares import DOMAIN_UJ_PREFIX, ESTIMATED_UJ, MEASURED_UJ
from jtrace.model.occurrences import Occurrence

_LEDGER_EVENTS = ("task-clock", "page-faults", "context-switches")
_GPU_PREFIXES = tuple(f"gpu{digit}" for digit in range(10))
_PREFIXES = {
    "rapl": ("energy_", "estimated_"),
    "procfs": ("proc_",),
    "cgroups": ("cgroup_",),
    "nvml": _GPU_PREFIXES,
    "amdsmi": _GPU_PREFIXES,
}

_CGROUP_SECONDS = {
    "cgroup_cpu_time": gauges.CGROUP_CPU_NS,
    "cgroup_user_time": gauges.CGROUP_USER_NS,
    "cgroup_system_time": gauges.CGROUP_SYSTEM_NS,
    "cgroup_throttled_time": gauges.CGROUP_THROTTLED_NS,
}
_CGROUP_COUNTS = {
    "cgroup_nr_periods": gauges.CGROUP_PERIODS,
    "cgroup_nr_throttled": gauges.CGROUP_THROTTLED_PERIODS,
}


def _rapl(occurrence: Occurrence) -> Iterator[Metric]:
    energy_j, totals = occurrence.metrics.energy_j, occurrence.totals
    if energy_j is None:
        return
    if occurrence.basis == "estimated":
        yield Metric("estimated_energy_target", energy_j, "J", "estimated")
        if ESTIMATED_UJ in totals:
            yield Metric("estimated_energy_machine", totals[ESTIMATED_UJ] / 1e6, "J", "estimated")
        return
    yield Metric("energy_target", energy_j, "J", "apportioned")
    for name, energy_uj in totals.items():
        if name == MEASURED_UJ or name.startswith(DOMAIN_UJ_PREFIX):
            scope = "machine" if name == MEASURED_UJ else name.removeprefix(DOMAIN_UJ_PREFIX)
            yield Metric(f"energy_{scope}", energy_uj / 1e6, "J", "apportioned")


def _perf(occurrence: Occurrence) -> Iterator[Metric]:
    metrics = occurrence.metrics
    # The scheduler keeps these itself, so they need no counter and no PMU.
    own = (round(metrics.cpu_s * 1e9), metrics.page_faults, metrics.context_switches)
    counts = {**metrics.counters, **dict(zip(_LEDGER_EVENTS, own, strict=True))}
    for name, count in counts.items():
        is_scaled = name in metrics.counter_coverage and name not in _LEDGER_EVENTS
        if count is not None:
            unit = "ns" if name.partition(":")[0] in ("task-clock", "cpu-clock") else "count"
            yield Metric(name, count, unit, "estimated" if is_scaled else "measured")


def _level(name: str, gauge: str, occurrence: Occurrence, peak: int = 0) -> Iterator[Metric]:
    basis: Basis = "measured" if gauge in occurrence.levels else "estimated"
    level = occurrence.levels.get(gauge) or occurrence.nearby_levels.get(gauge)
    if level:
        yield Metric(f"{name}_min", round(level.low), "B", basis)
        yield Metric(f"{name}_mean", round(level.mean), "B", basis)
    if peak and (not level or peak >= level.high):
        yield Metric(f"{name}_max", peak, "B")
    elif level:
        yield Metric(f"{name}_max", round(level.high), "B", basis)


def _procfs(occurrence: Occurrence) -> Iterator[Metric]:
    metrics = occurrence.metrics
    yield Metric("proc_cpu_time", metrics.cpu_s, "s")
    yield Metric("proc_user_time", occurrence.user_ns / 1e9, "s", "apportioned")
    yield Metric("proc_system_time", occurrence.system_ns / 1e9, "s", "apportioned")
    # The ledger sees the peak of a process that came and went between two readings.
    yield from _level("proc_rss", gauges.RSS, occurrence, metrics.peak_rss_bytes or 0)
    yield from _level("proc_pss", gauges.PSS, occurrence)
    yield from _level("proc_vm_size", gauges.VM_SIZE, occurrence)
    if metrics.read_bytes is not None and metrics.write_bytes is not None:
        yield Metric("proc_io_read_bytes", metrics.read_bytes, "B")
        yield Metric("proc_io_write_bytes", metrics.write_bytes, "B")


def _cgroups(occurrence: Occurrence) -> Iterator[Metric]:
    totals, metrics = occurrence.totals, occurrence.metrics
    for name, gauge in _CGROUP_SECONDS.items():
        if gauge in totals:
            yield Metric(name, totals[gauge] / 1e9, "s", "apportioned")
    for name, gauge in _CGROUP_COUNTS.items():
        if gauge in totals:
            yield Metric(name, totals[gauge], "count", "apportioned")
    yield from _level("cgroup_memory", gauges.CGROUP_MEMORY, occurrence)
    for name, gauge, target_bytes in (
        ("cgroup_io_read_bytes", gauges.CGROUP_READ_BYTES, metrics.read_bytes),
        ("cgroup_io_write_bytes", gauges.CGROUP_WRITE_BYTES, metrics.write_bytes),
    ):
        if gauge in totals:
            yield Metric(name, totals[gauge], "B", "apportioned")
        elif target_bytes is not None:  # the kernel keeps no such total for this cgroup
            yield Metric(name, target_bytes, "B", "estimated")


_METRICS: Mapping[str, Callable[[Occurrence], Iterator[Metric]]] = {
    "rapl": _rapl,
    "perf": _perf,
    "procfs": _procfs,
    "cgroups": _cgroups,
    "nvml": partial(gpu_metrics, "nvml"),
    "amdsmi": partial(gpu_metrics, "amdsmi"),
}


def may_be_taken(name: str, sources: Sequence[str], events: Sequence[str]) -> bool:
    """Whether one of the sources could give a metric of this name."""
    if "perf" in sources and name in (*_LEDGER_EVENTS, *events):
        return True
    return any(name.startswith(_PREFIXES.get(source, ())) for source in sources)


def to_phase(occurrence: Occurrence, sources: Sequence[str], *more: Source) -> Phase:
    own = (Source(name, tuple(_METRICS[name](occurrence))) for name in sources)
    return Phase(
        name=occurrence.phase,
        start_ms=occurrence.start_ns / 1e6,
        duration_ms=occurrence.wall_ns / 1e6,
        count=occurrence.entries,
        pid=occurrence.pid,
        sources=(*own, *more),
    )
