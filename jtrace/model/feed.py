"""What a live view needs from whatever produces its reports."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from jtrace.model.report import Report


class Snapshot(NamedTuple):
    latest: Report
    """What ran in the last interval."""
    so_far: Report
    """Everything since the start, sleeping processes included."""


class Feed(Protocol):
    def snapshots(self) -> Iterator[Snapshot]:
        """Blocks between snapshots, and ends after `stop`."""

    def stop(self) -> None:
        """May be called from any thread."""
