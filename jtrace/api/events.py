"""The events that `measure`, `Measure` and `PerfCounter` count."""

from dataclasses import dataclass
from enum import Enum

from jtrace.errors import UsageError
from jtrace.kernel.event_names import cache_event_name


class Hardware(Enum):
    """The kernel's generic CPU events, counted in user space. Each value is perf's name."""

    CPU_CYCLES = "cycles"
    INSTRUCTIONS = "instructions"
    CACHE_REFERENCES = "cache-references"
    CACHE_MISSES = "cache-misses"
    BRANCH_INSTRUCTIONS = "branches"
    BRANCH_MISSES = "branch-misses"
    BUS_CYCLES = "bus-cycles"
    STALLED_CYCLES_FRONTEND = "stalled-cycles-frontend"
    STALLED_CYCLES_BACKEND = "stalled-cycles-backend"
    REF_CPU_CYCLES = "ref-cycles"


class Software(Enum):
    """Events that the kernel counts, with no PMU. Each value is perf's name.

    Both clocks give the thread's CPU time, user and system, in nanoseconds. Only `CPU_MIGRATIONS`
    needs privilege.
    """

    CPU_CLOCK = "cpu-clock"
    TASK_CLOCK = "task-clock"
    PAGE_FAULTS = "page-faults"
    CONTEXT_SWITCHES = "context-switches"
    CPU_MIGRATIONS = "cpu-migrations"
    PAGE_FAULTS_MIN = "minor-faults"
    PAGE_FAULTS_MAJ = "major-faults"
    ALIGNMENT_FAULTS = "alignment-faults"
    EMULATION_FAULTS = "emulation-faults"


class CacheId(Enum):
    """Which cache: level 1 data or instructions, last level, a TLB, the branch predictor, or the
    local NUMA node."""

    L1D = 0
    L1I = 1
    LL = 2
    DTLB = 3
    ITLB = 4
    BPU = 5
    NODE = 6


class CacheOp(Enum):
    """Which kind of request to a cache."""

    READ = 0
    WRITE = 1
    PREFETCH = 2


class CacheResult(Enum):
    """Every request, or only those that missed."""

    ACCESS = 0
    MISS = 1


@dataclass(frozen=True, slots=True)
class Cache:
    """A cache event, counted in user space. No CPU has every combination."""

    which: CacheId
    operation: CacheOp
    result: CacheResult

    def __post_init__(self) -> None:
        parts = (self.which, self.operation, self.result)
        if tuple(map(type, parts)) != (CacheId, CacheOp, CacheResult):
            raise TypeError(f"Cache takes a CacheId, a CacheOp and a CacheResult, not {parts!r}")


@dataclass(frozen=True, slots=True)
class Raw:
    """An event by its number in the CPU's manual, counted in user space: perf's `rNNN`."""

    config: int

    def __post_init__(self) -> None:
        if not isinstance(self.config, int) or isinstance(self.config, bool):
            raise TypeError(f"Raw takes an integer such as 0x01c2, not {self.config!r}")
        if not 0 <= self.config < 1 << 64:
            raise UsageError(
                f"{self.config:#x} is not a raw event", "give an unsigned 64-bit number"
            )


AnyEvent = Hardware | Software | Cache | Raw | str


def perf_name(event: AnyEvent) -> str:
    match event:
        case str():
            return event
        case Hardware() | Software():
            return str(event.value)
        case Cache(which, operation, result):
            return cache_event_name(which.value, operation.value, result is CacheResult.MISS)
        case Raw(config):
            return f"r{config:x}"
    raise TypeError(f"an event is a Hardware, Software, Cache, Raw or perf's name, not {event!r}")
