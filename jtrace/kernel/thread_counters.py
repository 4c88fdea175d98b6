"""Counting a list of events for the calling thread."""

import os
import resource
import time
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from threading import get_native_id
from typing import Any, NamedTuple

from jtrace.kernel.counter_groups import CounterGroup, GroupReading
from jtrace.kernel.counter_refusals import NO_SUCH_COUNTER, explain_refusal
from jtrace.kernel.counts import Count, across_core_types
from jtrace.kernel.event_names import Event
from jtrace.kernel.perf_events import Encoding
from jtrace.kernel.thread_events import Accounted, ThreadEvent

_Probe = Callable[[], Any]

_thread_usage = partial(resource.getrusage, resource.RUSAGE_THREAD)

# What to call, and how to find the figure in its answer.
_ACCOUNTS: dict[Accounted, tuple[_Probe, Callable[[Any], int]]] = {
    Accounted.CPU_TIME: (time.thread_time_ns, int),
    Accounted.FAULTS: (_thread_usage, lambda usage: usage.ru_minflt + usage.ru_majflt),
    Accounted.MINOR_FAULTS: (_thread_usage, lambda usage: usage.ru_minflt),
    Accounted.MAJOR_FAULTS: (_thread_usage, lambda usage: usage.ru_majflt),
    Accounted.SWITCHES: (_thread_usage, lambda usage: usage.ru_nvcsw + usage.ru_nivcsw),
}

_LOST = Count(enabled_ns=1)


class _Placed(NamedTuple):
    places: list[tuple[CounterGroup, int]]
    everywhere: bool


class ThreadCounters:
    """Counts add up over each `start` and `stop`, which belong to the thread that made it."""

    def __init__(self, events: Sequence[ThreadEvent], pinned: bool = False) -> None:
        self.thread_id = get_native_id()
        self._groups: list[CounterGroup] = []
        try:
            self._sources = [
                event if isinstance(event, Accounted) else self._place(event, pinned)
                for event in events
            ]
            self._after_trials = {group: group.read() for group in self._groups}
        except BaseException:
            self.close()
            raise
        self._totals = {event: 0 for event in events if isinstance(event, Accounted)}
        self._probes = list(dict.fromkeys(_ACCOUNTS[event][0] for event in self._totals))

        # Stopping in the order of starting puts the same number of these calls inside every count.
        # The spans of a hybrid CPU's counters must nest instead: see `across_core_types`.
        nested = any(isinstance(event, Event) and len(event.encodings) > 1 for event in events)
        self._stopping_order = self._groups[::-1] if nested else self._groups
        self._starts = [*self._probes, *(group.enable for group in self._groups)]
        self._stops = [*self._probes, *(group.disable for group in self._stopping_order)]
        self._at_start: list[Any] = []
        self._at_rest = [Count()] * len(events)

    @property
    def counting(self) -> bool:
        return bool(self._at_start)

    def _place(self, event: Event, pinned: bool) -> _Placed:
        places, cpus, refusals = [], [], []
        for encoding in event.encodings:
            try:
                places.append(self._join_group(encoding, pinned))
                cpus.append(encoding.cpus)
            except OSError as error:
                refusals.append((encoding, error))
        # One kind of core may lack an event that another has.
        for encoding, refusal in refusals:
            if not places or refusal.errno not in NO_SUCH_COUNTER:
                raise explain_refusal(event.name, encoding, refusal) from refusal
        uncovered = os.sched_getaffinity(0).difference(*filter(None, cpus))
        return _Placed(places, None in cpus or not uncovered)

    def _join_group(self, encoding: Encoding, pinned: bool) -> tuple[CounterGroup, int]:
        for group in self._groups:
            if (index := group.add(encoding)) is not None:
                return group, index
        self._groups.append(CounterGroup(encoding, pinned))
        return self._groups[-1], 0

    def start(self) -> None:
        self._at_start = [*map(call, self._starts)]

    def stop(self) -> bool:
        """Does nothing and says False in another thread, or in a forked child.

        A child shares the descriptors, and would stop its parent's counters.
        """
        if get_native_id() != self.thread_id:
            return False
        at_stop = [*map(call, self._stops)]
        self._totals = self._totals_at(at_stop)
        self._at_start = []
        # Read now: later, the other side of a fork may have started these same counters.
        self._at_rest = self._counts(self._totals)
        return True

    def _totals_at(self, answers: list[Any]) -> dict[Accounted, int]:
        totals = {}
        for event, total in self._totals.items():
            probe, figure = _ACCOUNTS[event]
            index = self._probes.index(probe)
            totals[event] = total + figure(answers[index]) - figure(self._at_start[index])
        return totals

    def read(self) -> list[Count]:
        """While counting, only for the thread that is counted."""
        if not self.counting:
            return self._at_rest
        return self._counts(self._totals_at([*map(call, self._probes)]))

    def _counts(self, totals: dict[Accounted, int]) -> list[Count]:
        readings = {group: group.read() for group in self._stopping_order}
        return [
            Count(totals[source]) if isinstance(source, Accounted) else self._sum(source, readings)
            for source in self._sources
        ]

    def _sum(self, source: _Placed, readings: dict[CounterGroup, GroupReading | None]) -> Count:
        parts = []
        for group, index in source.places:
            first, last = self._after_trials[group], readings[group]
            if first is None or last is None:
                return _LOST
            value = last.values[index] - first.values[index]
            parts.append(
                Count(value, last.enabled_ns - first.enabled_ns, last.running_ns - first.running_ns)
            )
        return across_core_types(parts, source.everywhere)

    def close(self) -> None:
        for group in self._groups:
            group.close()
