"""What a recording holds beside its windows, and how its file is recognised."""

from collections.abc import Mapping
from typing import NamedTuple

from jtrace.model.idle import Sample
from jtrace.model.settings import Setup

APPLICATION_ID = int.from_bytes(b"jtrc")
VERSION = 1
SQLITE_MAGIC = b"SQLite format 3\0"
PAGE_BYTES = 4096

TABLES = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE windows (number INTEGER PRIMARY KEY, start_ns INTEGER NOT NULL, "
    "end_ns INTEGER NOT NULL, warm_up INTEGER NOT NULL, data BLOB NOT NULL)",
)


class Header(NamedTuple):
    setup: Setup
    subject: str
    interval_s: float
    jtrace_version: str
    lists_sleepers: bool = False
    idle_samples: Mapping[str, tuple[Sample, ...]] = {}
    """By domain: what had been learnt of idle power, if the trace began before the recording."""
    repeats: int = 0
    """The runs that `--repeat` asked for. Each that was finished ends in an `is_last` window."""
    version: int = 1
    """That of the format. The file's own mark of it has no checksum."""


class Ending(NamedTuple):
    """A recording that was cut short has none."""

    exit_code: int | None = None
    notes: tuple[str, ...] = ()
    windows: int = 0
    end_ns: int | None = None
