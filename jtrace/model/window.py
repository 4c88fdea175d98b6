"""One interval of a trace, raw: integers, before any energy is shared out."""

from collections.abc import Mapping
from typing import NamedTuple

from jtrace.model.gpus import GpuReading
from jtrace.model.meters import MeterReadings

START_PHASE = "(start)"
UNKNOWN = "(unknown)"
OTHER = "(other)"


class Process(NamedTuple):
    id: int
    """Unlike the PID, never reused."""
    pid: int | None
    name: str
    exited: bool


OTHER_PROCESS = Process(0, None, OTHER, False)


class Usage(NamedTuple):
    cpu_ns: int = 0
    page_faults: int = 0
    context_switches: int = 0
    read_bytes: int = 0
    write_bytes: int = 0
    counters: tuple[int, ...] = ()
    """For each counted event in turn: its value, enabled time and running time, unscaled."""
    ticked_user_ns: int = 0
    ticked_system_ns: int = 0
    """The kernel samples these two at its tick, so they only tell how `cpu_ns` divides."""
    beside_sibling_ns: int = 0
    """The part of `cpu_ns` in which the core's other hardware thread was busy too."""


class Account(NamedTuple):
    """What one process of the target used, in one cgroup and phase, on one kind of CPU."""

    process: Process
    cgroup: str
    phase: str
    usage: Usage
    package: int = 0
    core_type: str = ""
    occurrence_ns: int = 0
    """When this occurrence of the phase began; 0 where occurrences are not kept apart."""
    peak_rss_bytes: int = 0
    marks: int = 0
    merged_wall_ns: int = 0
    """Time in the phase that came too fast to be sent as spans."""
    zone: tuple[str, ...] = ()
    """The path of the innermost open zone."""


class Background(NamedTuple):
    """What all tasks outside the target used on one kind of CPU."""

    usage: Usage
    package: int = 0
    core_type: str = ""


class Span(NamedTuple):
    """A marking process's stay in a phase. It may reach past either end of the window."""

    process_id: int
    phase: str
    begin_ns: int
    end_ns: int


UNFINISHED = -1
RECURSED = -2


class SpanGroup(NamedTuple):
    """Spans of one zone that ended in the window, and took about as long as each other."""

    path: tuple[str, ...]
    bucket: int
    """Grows with the duration. Else UNFINISHED, or RECURSED for entries that merged."""
    spans: int
    wall_ns: int
    min_ns: int
    max_ns: int
    bytes: int = 0


class ZoneOrigin(NamedTuple):
    path: tuple[str, ...]
    site: str | None
    trap: str
    """The kind of probe, which decides what its markers cost."""


class EnergyReading(NamedTuple):
    """What a domain drew since its previous reading."""

    domain: str
    energy_uj: int | None
    """None if that is lost for good; 0 also while a reading is merely late."""
    was_reset: bool = False


class Gauge(NamedTuple):
    """A level, such as memory in use, or a running total, as it was at one moment."""

    name: str
    time_ns: int
    value: int | float


class Window(NamedTuple):
    start_ns: int
    end_ns: int
    accounts: tuple[Account, ...] = ()
    """Oldest first, so that the last word on a process's name and cgroup holds."""
    background: tuple[Background, ...] = ()
    spans: tuple[Span, ...] = ()
    readings: tuple[EnergyReading, ...] = ()
    lost: Mapping[str, int] = {}
    notes: tuple[str, ...] = ()
    warm_up: bool = False
    """From before the trace: it tells who is there and what idle costs, and is not counted."""
    gauges: tuple[Gauge, ...] = ()
    zone_spans: tuple[SpanGroup, ...] = ()
    zone_origins: tuple[ZoneOrigin, ...] = ()
    """Of the zones that are new in this window."""
    marker_costs_ns: Mapping[str, int] = {}
    """By kind of probe. Only the last window has them."""
    meters: tuple[MeterReadings, ...] = ()
    conditions: tuple[Gauge, ...] = ()
    """Temperatures and CPU frequency. With no new reading, a recent one comes again."""
    gpu_readings: tuple[GpuReading, ...] = ()
    host_pids: Mapping[int, int] = {}
    """By id, of the processes that are new, where a GPU's driver needs them."""

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns
