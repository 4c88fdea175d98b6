"""A count, and how much of its time the counter was really counting."""

from collections.abc import Sequence
from typing import NamedTuple


class Count(NamedTuple):
    value: int = 0
    enabled_ns: int = 0
    running_ns: int = 0
    everywhere: bool = True
    """False if some kind of core that the thread may run on lacks the event."""

    @property
    def exact(self) -> bool:
        return self.running_ns >= self.enabled_ns

    @property
    def coverage(self) -> float:
        return 1.0 if self.exact else self.running_ns / self.enabled_ns

    @property
    def estimate(self) -> int | None:
        if self.exact:
            return self.value
        # Time on a core without the event looks like multiplexing, and scaling would inflate it.
        if not self.running_ns or not self.everywhere:
            return None
        return round(self.value * self.enabled_ns / self.running_ns)

    def plus(self, later: "Count") -> "Count":
        return Count(
            self.value + later.value,
            self.enabled_ns + later.enabled_ns,
            self.running_ns + later.running_ns,
            self.everywhere and later.everywhere,
        )


def across_core_types(parts: Sequence[Count], everywhere: bool) -> Count:
    """Joins one event's counters, one for each kind of core, whose enabled spans nest.

    Each stays enabled while the thread is on another kind, so it is their running times together
    that must fill the innermost span.
    """
    enabled_ns = min(part.enabled_ns for part in parts)
    running_ns = min(enabled_ns, sum(part.running_ns for part in parts))
    return Count(sum(part.value for part in parts), enabled_ns, running_ns, everywhere)
