"""How much of a domain's energy a piece of work is worth, beside other work."""

from collections.abc import Sequence
from typing import NamedTuple

from jtrace.model.settings import Domain, Setup
from jtrace.model.window import Account, Background, Usage

_CYCLES_EVENTS = ("cycles", "cpu-cycles")
_CACHE_MISS_EVENTS = ("cache-misses",)


class Work(NamedTuple):
    cpu_ns: int
    events: int | None
    """Of the event that the domain goes by; None where that was not counted."""
    worth: float
    """For its kind of core and its busy sibling."""


def split_event(setup: Setup, domain: Domain) -> str | None:
    """None for CPU time."""
    wanted = (*_CACHE_MISS_EVENTS * domain.is_dram, *_CYCLES_EVENTS)
    return next((event for event in wanted if event in setup.counted_events), None)


def scaled_count(setup: Setup, event: str | None, usage: Usage) -> int | None:
    if event is None:
        return None
    index = 3 * setup.counted_events.index(event)
    value, enabled_ns, running_ns = usage.counters[index : index + 3]
    if running_ns == enabled_ns:
        return value
    return value * enabled_ns // running_ns if running_ns else None


def work_of(setup: Setup, domain: Domain, user: Account | Background) -> Work:
    usage, split = user.usage, setup.split
    count = scaled_count(setup, split_event(setup, domain), usage)
    if domain.is_dram:
        return Work(usage.cpu_ns, count, 1.0)
    beside_sibling = min(1.0, usage.beside_sibling_ns / usage.cpu_ns)
    smt_worth = 1 - (1 - split.smt_weight) * beside_sibling
    return Work(usage.cpu_ns, count, smt_worth * split.core_weights.get(user.core_type, 1.0))


def weights(works: Sequence[Work]) -> list[int]:
    """By the event, at the going rate for work that ran while it was not being counted."""
    total = sum(work.events or 0 for work in works)
    counted_ns = sum(work.cpu_ns for work in works if work.events is not None)

    def amount(work: Work) -> float:
        if not total:
            return work.cpu_ns
        return work.cpu_ns * total / counted_ns if work.events is None else work.events

    return [round(1000 * amount(work) * work.worth) for work in works]
