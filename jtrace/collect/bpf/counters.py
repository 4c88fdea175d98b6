"""Choosing the perf counters, and keeping them open on every CPU for the ledger."""

import errno
import os
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from jtrace.errors import JtraceError
from jtrace.kernel.bpf_syscall import Map
from jtrace.kernel.event_names import Event, parse_event, parse_events
from jtrace.kernel.perf_events import Encoding, needed_capability, open_on_cpu


class EventChoice(NamedTuple):
    counted: tuple[Event, ...]
    unavailable: dict[str, str]
    """Each event that this machine cannot count, and why."""
    notes: tuple[str, ...]


def why_unavailable(
    event: Event, cpus: Collection[int], open_on: Callable[[Encoding, int], int], lack: str
) -> str | None:
    """Tries it on one CPU of each kind. `lack` says that the machine has no such event."""
    first_cpus = {event.encoding_on(cpu): cpu for cpu in sorted(cpus, reverse=True)}
    for encoding, cpu in first_cpus.items():
        try:
            if encoding:
                os.close(open_on(encoding, cpu))
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EPERM):
                return f"counting on whole CPUs needs root or {needed_capability()}"
            if error.errno in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP):
                return f"{lack} (most VMs hide the PMU)"
            return f"the kernel refused it ({error.strerror})"
    return None if any(first_cpus) else "no online CPU has it"


def choose_events(names: Sequence[str] | None, cpus: Sequence[int]) -> EventChoice:
    events = parse_events(names)
    reasons = {
        event.name: why
        for event in events
        if (why := why_unavailable(event, cpus, open_on_cpu, "this machine has no such counter"))
    }
    counted = tuple(event for event in events if event.name not in reasons)
    notes = (
        f"{event.name} leaves out the work on those kinds of core that lack the event."
        for event in counted
        if not all(event.encoding_on(cpu) for cpu in cpus)
    )
    return EventChoice(counted, reasons, tuple(notes))


class CpuCounters:
    def __init__(
        self, events: Sequence[Event], slots: Map, possible_cpus: int, *, pinned: bool
    ) -> None:
        self._events = events
        self._slots = slots
        self._possible_cpus = possible_cpus
        self._pinned = pinned

    def open_on(self, cpu: int) -> bool:
        """Again after the CPU has been offline, which stops its counters. False while it is."""
        return all(
            self._open(index * self._possible_cpus + cpu, event.name, encoding, cpu)
            for index, event in enumerate(self._events)
            # A PMU does not list a CPU that is offline, as this one may have been.
            if (encoding := event.encoding_on(cpu) or parse_event(event.name).encoding_on(cpu))
        )

    def _open(self, slot: int, name: str, encoding: Encoding, cpu: int) -> bool:
        try:
            fd = open_on_cpu(encoding, cpu, self._pinned)
            try:
                self._slots.update(slot, fd)
            finally:
                os.close(fd)  # the map keeps it open, so many CPUs cost no descriptors
        except OSError as error:
            if error.errno == errno.ENODEV:
                return False
            raise JtraceError(
                f"{name} cannot be counted on CPU {cpu} ({error.strerror})",
                "ask for other events with -e, or for none with -e ''",
            ) from error
        return True
