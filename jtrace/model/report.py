"""What a trace found. Unknown figures are None."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from jtrace.model.gpus import GpuRow, PhaseGpu
from jtrace.model.history_rows import MACHINE, Stretch
from jtrace.model.meters import MeterRow, Slot
from jtrace.model.series import Level
from jtrace.model.settings import Host, Sampling
from jtrace.model.window import UNMARKED_PHASES

if TYPE_CHECKING:
    from jtrace.model.functions import FunctionRow
    from jtrace.model.stacks import StackRow

_TICKS_TO_RESOLVE = 10


class Metrics(NamedTuple):
    cpu_s: float
    energy_j: float | None
    gpu_energy_j: float | None
    page_faults: int
    context_switches: int | None
    peak_rss_bytes: int | None
    read_bytes: int | None
    write_bytes: int | None
    counters: Mapping[str, int | None]
    counter_coverage: Mapping[str, float]
    """For each counter that was scaled up, the share of the time in which it ran."""


class PhaseRow(NamedTuple):
    name: str
    occurrences: int
    wall_s: float
    machine_energy_j: float | None
    metrics: Metrics
    gpus: Mapping[str, PhaseGpu] = {}
    """By UUID."""
    ranks: int = 1
    """How many of a job's traces had it."""


class Durations(NamedTuple):
    """Of the spans that finished."""

    min_s: float | None = None
    mean_s: float | None = None
    p50_s: float | None = None
    p99_s: float | None = None
    max_s: float | None = None


class ZoneRow(NamedTuple):
    path: tuple[str, ...]
    spans: int
    unfinished: int
    recursions: int
    wall_s: float | None
    self_wall_s: float | None
    durations: Durations
    bytes: int | None
    bytes_per_s: float | None
    site: str | None
    overhead_s: float | None
    """What its markers, and those inside it, cost."""
    is_distorted: bool
    metrics: Metrics
    self_metrics: Metrics


class ProcessRow(NamedTuple):
    id: int | None
    """The same in every report of a trace; None where exited processes have merged."""
    pid: int | None
    name: str
    cgroup: str | None
    exited: bool
    processes: int
    """More than one where exited processes have merged."""
    phase: str | None
    """The one that it was last seen in."""
    metrics: Metrics
    parent_id: int | None = None
    rss_bytes: int | None = None
    """When it last ran."""
    host: str | None = None
    """Only in a job's report."""


class CgroupRow(NamedTuple):
    path: str
    metrics: Metrics
    name: str | None = None
    workload: str | None = None
    """Both are None for `(other)` and `(unknown)`, and in files from before they were kept."""
    net_rx_bytes: int | None = None
    net_tx_bytes: int | None = None
    """Both are known only where it has a network namespace of its own."""


class DomainRow(NamedTuple):
    name: str
    joules: float | None
    counted: bool

    @property
    def is_dram(self) -> bool:
        return self.name.endswith("dram")


class Energy(NamedTuple):
    basis: Literal["measured", "estimated"]
    machine_j: float | None = None
    idle_j: float | None = None
    target_j: float | None = None
    others_j: float | None = None
    unattributed_j: float | None = None
    domains: tuple[DomainRow, ...] = ()
    model: str | None = None
    range_j: tuple[float, float] | None = None
    """Where an estimate's `machine_j` may lie."""
    sensor: str | None = None
    resolution_s: float | None = None
    split_by: Mapping[str, str] = {}
    """For packages, and for DRAM where it is measured: an event, or "cpu-time"."""
    idle_w: float | None = None
    idle_source: str | None = None
    idle_range_w: tuple[float, float] | None = None
    shared_idle_j: float | None = None
    calibration: str | None = None
    carbon_g_per_kwh: float | None = None
    covered_s: float | None = None
    """Only for a job with resets or failed readings: the time to divide `machine_j` by."""

    @property
    def sensor_name(self) -> str:
        return "hwmon" if self.sensor == "hwmon" else "RAPL"

    def grams_co2e(self, joules: float | None) -> float | None:
        if joules is None or self.carbon_g_per_kwh is None:
            return None
        return joules / 3.6e6 * self.carbon_g_per_kwh


class HostRow(NamedTuple):
    """One machine's part in a job."""

    host: Host
    ranks: int
    started_at_s: float
    wall_s: float
    exit_code: int | None
    metrics: Metrics
    energy: Energy | None
    gpu_board_j: float | None
    gpus: tuple[str, ...] = ()
    meters: tuple[str, ...] = ()
    """The UUIDs and the names that its devices have in the report."""


class Imbalance(NamedTuple):
    """One metric over a job's hosts."""

    phase: str | None
    """None for the whole job."""
    metric: str
    min: float
    mean: float
    max: float
    max_host: str
    excess: float
    """How far the highest lies above the mean, as a share of the mean."""


class Report(NamedTuple):
    backend: str
    host: Host
    started_at_s: float
    wall_s: float
    exit_code: int | None
    total: Metrics
    phases: tuple[PhaseRow, ...]
    processes: tuple[ProcessRow, ...]
    cgroups: tuple[CgroupRow, ...]
    energy: Energy | None
    lost: Mapping[str, int]
    notes: tuple[str, ...]
    zones: tuple[ZoneRow, ...] = ()
    marker_cost_s: float | None = None
    meters: tuple[MeterRow, ...] = ()
    temperatures_c: Mapping[str, Level] = {}
    cpu_frequency_hz: Level | None = None
    timeline: tuple[Slot, ...] = ()
    """When each phase ran, counted from the start."""
    gpus: tuple[GpuRow, ...] = ()
    history: tuple[Stretch, ...] = ()
    sampling: Sampling | None = None
    stacks: "tuple[StackRow, ...]" = ()
    """Those of a phase add up to its CPU time and energy."""
    hosts: tuple[HostRow, ...] = ()
    imbalance: tuple[Imbalance, ...] = ()
    """Only a job's report has these two."""

    @property
    def functions(self) -> "tuple[FunctionRow, ...]":
        """Summed from the stacks at each use, so that a live trace never pays for it."""
        from jtrace.model.functions import hot_functions

        return hot_functions(self.stacks)

    @property
    def elapsed_s(self) -> float:
        """From its start to its end, with the time that a damaged recording has lost."""
        has_holes = self.lost.get("recording_gaps") and self.timeline
        return self.timeline[-1].end_ns / 1e9 if has_holes else self.wall_s

    @property
    def has_marked_phases(self) -> bool:
        return any(phase.name not in UNMARKED_PHASES for phase in self.phases)

    @property
    def has_several_hosts(self) -> bool:
        return len(self.hosts) > 1

    @property
    def is_estimated(self) -> bool:
        return self.energy is not None and self.energy.basis == "estimated"

    @property
    def has_energy_gaps(self) -> bool:
        return bool(self.lost.get("energy_resets") or self.lost.get("energy_readings"))

    @property
    def energy_covered_s(self) -> float:
        """The time to divide the CPUs' joules by: they leave out resets and failed readings."""
        if self.energy and self.energy.covered_s:
            return self.energy.covered_s
        if not (self.has_energy_gaps and self.energy and self.energy.machine_j):
            return self.wall_s
        read = [
            (watts, (each.end_s - each.start_s) * each.coverage.get(MACHINE, 1))
            for each in self.history
            if (watts := each.watts.get(MACHINE))
        ]
        if not (read_j := sum(watts * read_s for watts, read_s in read)):
            return self.wall_s
        return sum(read_s for _, read_s in read) * self.energy.machine_j / read_j

    def is_below_resolution(self, phase: PhaseRow) -> bool | None:
        """Whether its occurrences were too brief for the sensor. None where no sensor was read."""
        if not self.energy or self.energy.resolution_s is None:
            return None
        stay_s = phase.wall_s * phase.ranks / phase.occurrences
        return stay_s < _TICKS_TO_RESOLVE * self.energy.resolution_s
