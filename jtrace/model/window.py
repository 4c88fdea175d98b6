"""One interval of a trace, raw: integers, before any energy is shared out."""

from collections.abc import Mapping
from typing import NamedTuple

from jtrace.model.accounts import Accounts, Usage
from jtrace.model.gpus import GpuReading
from jtrace.model.meters import MeterReadings

NEVER_NS = 2**63
START_PHASE = "(start)"
UNKNOWN = "(unknown)"
UNMARKED_PHASES = frozenset({START_PHASE, UNKNOWN})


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


class Traffic(NamedTuple):
    """What passed in and out of a container's network namespace since it was last read."""

    cgroup: str
    rx_bytes: int
    tx_bytes: int


class Thread(NamedTuple):
    id: int
    name: str


class CgroupName(NamedTuple):
    """Anybody's text."""

    name: str
    workload: str
    """The same after a redeploy, and shared by all cgroups of one service."""


class Frame(NamedTuple):
    name: str
    """Anybody's text. Code that has no name is called after its module, in brackets."""
    module: str = ""
    """A file's name, "[kernel]" or "[jit]". Empty for a label, which is no code."""


class Sample(NamedTuple):
    """All samples of one stack that a window brings."""

    process_id: int
    pid: int | None
    process: str
    phase: str
    event: str
    frames: tuple[Frame, ...]
    """From the root."""
    samples: int
    events: int
    """How many the samples stand for. The CPU clock counts nanoseconds."""
    late_ns: int | None = 0
    """From the start of the window that they were taken in to that of this one. None if unknown."""


class Window(NamedTuple):
    start_ns: int
    end_ns: int
    accounts: Accounts = Accounts()
    """Oldest first, so that the last word on a process's name and cgroup holds."""
    background: tuple[Background, ...] = ()
    spans: tuple[Span, ...] = ()
    readings: tuple[EnergyReading, ...] = ()
    lost: Mapping[str, int] = {}
    notes: tuple[str, ...] = ()
    warm_up: bool = False
    """From before the trace: it tells who is there and what idle costs, and is not counted."""
    is_last: bool = False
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
    busy_ns_by_cpu: Mapping[int, int] = {}
    """Of all tasks. Only CPUs that are online are listed."""
    opened_id: int = 0
    threads: tuple[Thread, ...] = ()
    """The living threads of the process that a view had open."""
    samples: tuple[Sample, ...] = ()
    """Those that were named in time. The rest come with a later window."""
    owes_samples: bool = False
    """Whether some that were taken by its end may be still to come."""
    cgroup_names: Mapping[str, CgroupName] = {}
    """By path, at least of those that are charged. A later window may know a better name."""
    traffic: tuple[Traffic, ...] = ()
    new_cgroups: tuple[str, ...] = ()
    """Paths that were first met, or met again after their removal."""
    removed_cgroups: tuple[str, ...] = ()
    """Paths whose last accounts have come."""
    is_missing: bool = False
    """A stretch that a damaged recording has lost. It is marked `warm_up` too, so not counted."""

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns


def from_the_start(window: Window) -> Window:
    """Gives the phase before the first marker the name that it has in a launched command."""
    accounts = window.accounts
    owners = [o._replace(phase=START_PHASE) if o.phase == UNKNOWN else o for o in accounts.owners]
    return window._replace(
        accounts=Accounts(owners, accounts.packed, accounts.width),
        spans=tuple(
            s._replace(phase=START_PHASE) if s.phase == UNKNOWN else s for s in window.spans
        ),
        samples=tuple(
            s._replace(phase=START_PHASE) if s.phase == UNKNOWN else s for s in window.samples
        ),
    )
