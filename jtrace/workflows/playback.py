"""A recording's windows, through the same attribution and sums as they had live."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from jtrace.energy_setup import with_other_split
from jtrace.errors import JtraceError
from jtrace.model.attribute import starting_state
from jtrace.model.report import Report
from jtrace.model.rollup import Rollup
from jtrace.model.step import Attributor, Step
from jtrace.store.recording.reader import Recording

_CUT_SHORT = (
    "The recording has no ending: it is still being written, or jtrace was killed or could not "
    "write more. It is whole as far as it goes."
)


class Playback:
    """A shallow copy can carry on from the same point."""

    def __init__(self, recording: Recording, split_changes: Mapping[str, Any]) -> None:
        if recording.header.repeats:
            raise JtraceError(
                f"{recording.path!r} holds repeated runs, and so has no one timeline",
                "give the whole of it to `jtrace report` or `jtrace compare`",
            )
        self.recording = recording
        self.setup = with_other_split(recording.header.setup, split_changes)
        self._place = recording.start()
        with recording.checking():
            state = starting_state(recording.header.idle_samples, self.setup)
        self._attributor = Attributor(self.setup, state)

    def __copy__(self) -> "Playback":
        twin = object.__new__(Playback)
        twin.__dict__ = vars(self) | {
            "_place": copy.copy(self._place),
            "_attributor": copy.copy(self._attributor),
        }
        return twin

    @property
    def position_s(self) -> float:
        return max(0, self._place.end_ns - self.recording.start_ns) / 1e9

    def steps(self) -> Iterator[Step]:
        for window, ends_interval in self.recording.windows(self._place):
            yield self._attributor.step(window, ends_interval=ends_interval)

    def _add_range(
        self, rollup: Rollup, from_s: float, to_s: float
    ) -> tuple[float | None, float, bool]:
        """Returns where the range began and ended, and whether the recording goes on."""
        first_s, last_s, start_ns = None, 0.0, self.recording.start_ns
        for step in self.steps():
            begin_s, end_s = ((time_ns - start_ns) / 1e9 for time_ns in step.window[:2])
            if step.window.warm_up:
                rollup.add(step)
            elif (begin_s + end_s) / 2 < from_s:
                rollup.add_context(step.window)
            elif (begin_s + end_s) / 2 > to_s:
                return first_s, last_s, True
            else:
                rollup.add(step)
                first_s, last_s = begin_s if first_s is None else first_s, end_s
                if end_s >= to_s and not step.window.is_last:
                    return first_s, last_s, True
        return first_s, last_s, False

    def report(self, from_s: float = 0, to_s: float = float("inf"), detail: int = 1) -> Report:
        """Of the windows that lie mostly within that time."""
        recording = self.recording
        lists_sleepers = recording.header.lists_sleepers and not from_s
        with recording.checking():
            rollup = Rollup(self.setup, list_sleepers=lists_sleepers, detail=detail)
            first_s, last_s, goes_on = self._add_range(rollup, from_s, to_s)
            if first_s is None:
                raise JtraceError(
                    f"no window of {recording.path!r} lies mostly within that time",
                    f"choose a longer part of its {recording.length_s():.3f} s",
                )
            ending = None if goes_on else recording.ending
            notes = list(ending.notes if ending else () if goes_on else [_CUT_SHORT])
            if first_s or goes_on:
                notes.append(
                    f"This is the part of the recording from {first_s:.3f} to {last_s:.3f} s."
                )
            return rollup.report(ending.exit_code if ending else None, notes)
