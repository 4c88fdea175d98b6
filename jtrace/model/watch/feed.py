"""What a view needs from whatever produces its figures: the tracer, or a replay."""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple, Protocol

from jtrace.model.report import Report
from jtrace.model.settings import Setup
from jtrace.model.watch.moments import Moment
from jtrace.model.watch.opened import Opened


class Figures(NamedTuple):
    latest: Report
    """What ran in the last interval."""
    so_far: Report
    """Everything since the start, sleeping processes included."""
    energy_s: float
    """The time that the latest joules cover. A slow sensor pays for several intervals at once."""
    moments: Sequence[Moment] = ()
    """The recent intervals, oldest first."""
    cpu_loads: Mapping[int, float] = {}
    brief_ids: Set[int | None] = frozenset()
    """Of the processes that began and ended within the last interval."""
    brief_names: Set[str] = frozenset()
    """Of those, and of others like them in the few intervals before."""
    opened: Opened | None = None


class Controls(NamedTuple):
    """What the user has asked for."""

    interval_s: float = 1.0
    is_paused: bool = False
    opened_id: int | None = None
    all_zones: bool = False
    recording: str | None = None
    """The file that is being written."""


class Message(NamedTuple):
    number: int
    text: str
    is_failure: bool = False


class Snapshot(NamedTuple):
    figures: Figures | None
    """None before the first interval has ended."""
    controls: Controls
    message: Message | None = None
    """The latest."""
    seeking_s: float | None = None
    """How far a replay has read on its way to another time."""


class Source(NamedTuple):
    subject: str
    setup: Setup
    length_s: float | None = None
    """Only a replay has one."""


class Feed(Protocol):
    """All but `snapshots` may be called from any thread, and soon bring a snapshot."""

    @property
    def source(self) -> Source: ...

    def snapshots(self) -> Iterator[Snapshot]:
        """Blocks between snapshots. Ends with the trace, or after `stop`."""

    def set_interval(self, interval_s: float) -> None: ...

    def set_paused(self, is_paused: bool) -> None: ...

    def open_process(self, process_id: int | None) -> None: ...

    def follow_all_zones(self, is_wanted: bool) -> None:
        """Live only."""

    def record(self, path: str | None) -> None:
        """Live only. None stops."""

    def seek(self, position_s: float) -> None:
        """Replay only."""

    def step(self, intervals: int) -> None:
        """Replay only. It also pauses."""

    def stop(self) -> None: ...
