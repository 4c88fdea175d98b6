"""Choosing the events to sample."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from jtrace.collect.bpf.counters import why_unavailable
from jtrace.errors import JtraceError, UsageError
from jtrace.kernel.event_names import Event, parse_event
from jtrace.kernel.files import read_number
from jtrace.kernel.perf_events import TYPE_TRACEPOINT, open_sampler
from jtrace.model.settings import DEFAULT_FREQUENCY_HZ, StackOptions

MAX_EVENTS = 8
CLOCKS = ("cpu-clock", "task-clock")

_TIME_EVENTS = ("cycles", "cpu-cycles", "ref-cycles", *CLOCKS)
_RATE_LIMIT = "/proc/sys/kernel/perf_event_max_sample_rate"


class SampledEvents(NamedTuple):
    events: tuple[Event, ...]
    """The one that stands for time comes first."""
    frequency_hz: int
    notes: tuple[str, ...]


def _why_not(event: Event, cpus: Collection[int], frequency_hz: int) -> str | None:
    if event.encodings[0].type == TYPE_TRACEPOINT:
        return "a tracepoint can only be counted, with -e"
    open_on = partial(open_sampler, frequency_hz=frequency_hz)
    return why_unavailable(event, cpus, open_on, "this machine cannot sample it")


def permitted_hz(wanted_hz: int) -> int:
    """The nearest rate that the kernel allows now. It lowers its limit when samples are slow."""
    return min(wanted_hz, read_number(_RATE_LIMIT) or wanted_hz)


def _choose_frequency(wanted_hz: int) -> tuple[int, list[str]]:
    if (limit_hz := permitted_hz(wanted_hz)) == wanted_hz:
        return wanted_hz, []
    if wanted_hz != DEFAULT_FREQUENCY_HZ:
        raise JtraceError(
            f"{wanted_hz} Hz is above kernel.perf_event_max_sample_rate",
            f"pass --frequency {limit_hz} or less",
        )
    note = f"Stacks are sampled at {limit_hz} Hz, the limit in kernel.perf_event_max_sample_rate."
    return limit_hz, [note]


def choose_sampled_events(options: StackOptions, cpus: Collection[int]) -> SampledEvents:
    if len(set(options.events)) > MAX_EVENTS:
        raise UsageError("too many events are to be sampled", f"ask for {MAX_EVENTS} at most")
    frequency_hz, notes = _choose_frequency(options.frequency_hz)
    events = {name: parse_event(name) for name in (*options.events, "cycles", "cpu-clock")}
    reasons = {name: _why_not(event, cpus, frequency_hz) for name, event in events.items()}
    clock = next((name for name in events if name in _TIME_EVENTS and not reasons[name]), None)
    if clock is None:
        raise JtraceError(
            f"the CPU clock cannot be sampled: {reasons['cpu-clock']}", "leave out --stacks"
        )
    asked = dict.fromkeys([clock, *options.events])
    notes += (f"{name} is not sampled: {reasons[name]}." for name in asked if reasons[name])
    sampled = tuple(events[name] for name in asked if not reasons[name])
    return SampledEvents(sampled, frequency_hz, tuple(notes))
