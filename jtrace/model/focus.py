"""What a view asks the tracer to look at more closely."""

from typing import NamedTuple


class Focus(NamedTuple):
    process_id: int = 0
    pid: int = 0
    """Of the process that is open, whose threads are kept apart and whose zones are followed."""
    all_zones: bool = False
