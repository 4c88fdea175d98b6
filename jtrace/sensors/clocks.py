"""What a trace must say when time does not pass as planned."""

import time

_NOTICEABLE_NS = 1_000_000_000
_STALL_NOTE = (
    "jtrace was stopped or held up for a while. Energy is apportioned over all of that time, and "
    "if the target ended meanwhile, the wall time is too long."
)


def read_unix_offset_ns() -> int:
    """What to add to a monotonic time for the time of day."""
    return time.time_ns() - time.monotonic_ns()


class ClockWatch:
    def __init__(self, unix_offset_ns: int) -> None:
        self._unix_offset_ns = unix_offset_ns
        self._was_late = False

    def woke(self, planned_ns: int, now_ns: int) -> None:
        self._was_late |= now_ns - planned_ns > _NOTICEABLE_NS

    def take_notes(self) -> list[str]:
        notes, self._was_late = [_STALL_NOTE] * self._was_late, False
        # A stop between the two clocks would look like a step, but not twice in a row.
        steps_ns = (read_unix_offset_ns() - self._unix_offset_ns for _ in range(2))
        if abs(step_ns := min(steps_ns, key=abs)) > _NOTICEABLE_NS:
            self._unix_offset_ns += step_ns
            notes.append(
                f"The time of day jumped by {step_ns / 1e9:+,.0f} s: it was set, or the machine "
                "slept. Durations leave that out. Times of day, as of a meter's log, do not "
                "match the trace's from then on."
            )
        return notes
