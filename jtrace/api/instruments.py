"""Running totals that are read in the calling thread, before and after a piece of work."""

import threading
import time
from typing import Protocol, runtime_checkable

from jtrace.api.events import AnyEvent, perf_name
from jtrace.errors import JtraceError
from jtrace.kernel.thread_counters import ThreadCounters
from jtrace.kernel.thread_events import Accounted, parse_thread_event


@runtime_checkable
class Instrument(Protocol):
    """Anything with a name, a unit and a running total. jtrace reports the total's differences."""

    @property
    def name(self) -> str:
        """Labels the figures, so it differs from that of every instrument beside it."""

    @property
    def unit(self) -> str:
        """What the total counts, such as "ns" or "rows"."""

    def read(self) -> float | None:
        """The total so far, from any origin, or None if it is unknown.

        It is called in the thread that does the work. A span with None at either end is unknown.
        """


class WallClock:
    """The monotonic clock, in nanoseconds."""

    name = "wall-clock"
    unit = "ns"

    def read(self) -> int:
        """Nanoseconds since an arbitrary moment."""
        return time.monotonic_ns()


class TimestampCounter:
    """The CPU's timestamp counter: `rdtsc` on x86-64, `cntvct_el0` on arm64.

    It ticks at a fixed rate, even while the thread sleeps, so its ticks are not CPU cycles.
    """

    name = "timestamp-counter"
    unit = "ticks"

    def __init__(self) -> None:
        from jtrace.markers.probes import timestamp_counter

        self._timestamp_counter = timestamp_counter

    def read(self) -> int:
        """Ticks since an arbitrary moment."""
        return self._timestamp_counter()


class PerfCounter:
    """One event, as `measure` counts it, with a total for each thread from its first reading.

    An event that cannot be counted here raises `JtraceError` at once. A thread's descriptors are
    freed when it ends or the instrument is dropped.
    """

    def __init__(self, event: AnyEvent) -> None:
        self.name = perf_name(event)
        self._event = parse_thread_event(self.name)
        self.unit = "ns" if self._event is Accounted.CPU_TIME else "count"
        self._per_thread = threading.local()
        self._open().close()

    def _open(self) -> ThreadCounters:
        # Pinned, because one turn off the PMU would spoil the total for good.
        return ThreadCounters([self._event], pinned=True)

    def read(self) -> int | None:
        """The calling thread's total, or None if any of it went uncounted."""
        counters: ThreadCounters | None = getattr(self._per_thread, "counters", None)
        # A forked child inherits the thread's storage, and its parent's counters with it.
        if counters is None or counters.thread_id != threading.get_native_id():
            try:
                counters = self._per_thread.counters = self._open()
            except JtraceError:
                return None  # out of descriptors, say: no reason to break the code being marked
            counters.start()
        (count,) = counters.read()
        return count.value if count.exact else None
