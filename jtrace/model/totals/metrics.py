"""The metrics that are exported, and the form in which their values travel."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

Labels = tuple[str, ...]


class Metric(NamedTuple):
    name: str
    """Prometheus's. That of a counter ends in `_total`."""
    unit: str
    """OpenTelemetry's."""
    help: str

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")


_PER_UNIT = {"s": 1e9, "J": 1e6}
# About a millionth. Prometheus stores values that end in zero bits in a fraction of the space.
_STEPS_PER_UNIT = 2**20


class Column(NamedTuple):
    """Some series of one metric. Amounts are integers: nanoseconds, microjoules or counts."""

    metric: Metric
    amounts: Sequence[float]
    shared: Mapping[str, str] = {}
    """The labels that all have."""
    names: Labels = ()
    rows: Sequence[Labels] = ((),)
    """The values of the labels in `names`, for each amount."""
    born_ns: Sequence[int] = ()
    """When each counter began, if not with the trace."""
    is_sparse: bool = False
    """Whether 0 may mean unknown, and so has no series."""

    def labels(self, row: Labels) -> dict[str, str]:
        return {**dict(zip(self.names, row, strict=True)), **self.shared}

    def series(self) -> "Column":
        """Only the rows that have a series."""
        if not self.is_sparse:
            return self
        return self._replace(
            amounts=tuple(filter(None, self.amounts)),
            rows=tuple(compress(self.rows, self.amounts)),
            born_ns=tuple(compress(self.born_ns, self.amounts)),
        )

    def values(self) -> list[float]:
        """In the metric's unit."""
        steps = _STEPS_PER_UNIT / _PER_UNIT.get(self.metric.unit, 1)
        return [round(amount * steps) / _STEPS_PER_UNIT for amount in self.amounts]


def single(metric: Metric, amount: float, **labels: str) -> Column:
    return Column(metric, (amount,), labels)


class Snapshot(NamedTuple):
    """Nothing in it changes, so any thread may read it. Its times are Unix times."""

    start_ns: int
    end_ns: int
    columns: tuple[Column, ...]

    @property
    def size(self) -> int:
        """Counts the places of sparse series too, as they take memory all the same."""
        return sum(len(column.amounts) for column in self.columns)

    def by_metric(self) -> dict[Metric, list[Column]]:
        """With only the series that exist."""
        groups: dict[Metric, list[Column]] = {}
        for column in map(Column.series, self.columns):
            if column.rows:
                groups.setdefault(column.metric, []).append(column)
        return groups


class WorkMetrics(NamedTuple):
    cpu: Metric
    energy: Metric
    gpu_energy: Metric
    events: Metric


def _work_metrics(prefix: str, whose: str) -> WorkMetrics:
    return WorkMetrics(
        Metric(f"{prefix}_cpu_seconds_total", "s", f"CPU time of {whose}."),
        Metric(f"{prefix}_energy_joules_total", "J", f"CPU and DRAM energy of {whose}."),
        Metric(f"{prefix}_gpu_energy_joules_total", "J", f"GPU energy of {whose}."),
        Metric(f"{prefix}_perf_events_total", "", f"Perf events of {whose}."),
    )


OF_CGROUPS = _work_metrics("jtrace", "a cgroup, without those below it")
OF_PHASES = _work_metrics("jtrace_phase", "a marked phase in a cgroup")
NETWORK = Metric(
    "jtrace_network_bytes_total", "By", "Traffic of a cgroup's own network namespace, by direction."
)

MACHINE_CPU = Metric("jtrace_machine_cpu_seconds_total", "s", "CPU time of all tasks.")
MACHINE_ENERGY = Metric(
    "jtrace_machine_energy_joules_total",
    "J",
    "Energy of all CPU packages and DRAM, in parts: idle, work and unattributed.",
)
DOMAIN_ENERGY = Metric(
    "jtrace_domain_energy_joules_total", "J", "Energy of a domain that is part of the machine's."
)
OVERLAPPING_ENERGY = Metric(
    "jtrace_overlapping_energy_joules_total",
    "J",
    "Energy of a domain that overlaps others, and so must not be added to any.",
)
BOARD_ENERGY = Metric(
    "jtrace_gpu_board_energy_joules_total",
    "J",
    "Energy of a GPU, in parts: idle, work and unattributed.",
)
METER_ENERGY = Metric(
    "jtrace_meter_energy_joules_total", "J", "Energy through a meter, which overlaps all the rest."
)
IDLE_POWER = Metric(
    "jtrace_idle_power_watts", "W", "The idle power of a domain, and where that figure is from."
)
IDLE_UNKNOWN = Metric(
    "jtrace_idle_unknown_seconds_total",
    "s",
    "Time in which idle power was unknown, so that the shares of work include it.",
)

SAMPLED = Metric("jtrace_sampled_seconds_total", "s", "Time that CPU time and perf events cover.")
ENERGY_COVERED = Metric(
    "jtrace_energy_covered_seconds_total", "s", "Time that the energy of CPUs and DRAM covers."
)
GPU_COVERED = Metric("jtrace_gpu_covered_seconds_total", "s", "Time that a GPU's energy covers.")
METER_COVERED = Metric(
    "jtrace_meter_covered_seconds_total", "s", "Time that a meter's energy covers."
)
EVENT_COVERAGE = Metric(
    "jtrace_perf_event_coverage_ratio",
    "1",
    "The share of the last window in which an event had the PMU. Counts are scaled up from it.",
)

LOST = Metric("jtrace_lost_total", "", "What was dropped, or listed under (other).")
ROWS = Metric("jtrace_rows", "", "Cgroups, or phases, that have series of their own.")
ROW_LIMIT = Metric("jtrace_row_limit", "", "How many may. The rest are listed under (other).")
OWN_CPU = Metric("jtrace_self_cpu_seconds_total", "s", "CPU time of the jtrace process.")
OWN_MEMORY = Metric("jtrace_self_resident_memory_bytes", "By", "Memory of the jtrace process.")
OTLP_QUEUE = Metric("jtrace_otlp_queued_pushes", "", "Pushes that wait for the OTLP receiver.")
INFO = Metric("jtrace_info", "", "Always 1. Its labels say how the figures are made.")
