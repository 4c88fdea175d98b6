"""What the tracer and the sampling process tell each other."""

from collections.abc import Mapping
from typing import NamedTuple

from jtrace.kernel.event_names import Event
from jtrace.model.settings import StackOptions
from jtrace.model.stacks import Frame
from jtrace.target.user import User

# By the sampler's name for each, the ledger's.
SHARED_MAPS = {
    "tasks": "tasks",
    "spare_tasks": "spare_tasks",
    "timelines": "timelines",
    "ledger": ".bss",
}


class Order(NamedTuple):
    options: StackOptions
    events: tuple[Event, ...]
    cpus: frozenset[int]
    map_fds: Mapping[str, int]
    file_owner: User | None


class Request(NamedTuple):
    """For the samples of the windows that begin within this time."""

    begin_ns: int
    end_ns: int
    new_cpus: frozenset[int]
    is_last: bool


class Source(NamedTuple):
    process_id: int
    pid: int
    name: str
    phase: int
    event: int
    window_start_ns: int | None
    """None where the samples of many windows have merged."""


class Batch(NamedTuple):
    stacks: list[tuple[Source, tuple[Frame, ...], int, int]]
    """Each with its samples, and the events that those stand for."""
    lost: Mapping[str, int]
    notes: list[str]
    holds_some_back: bool
