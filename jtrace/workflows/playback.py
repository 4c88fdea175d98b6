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
from jtrace.model.window import Sample, Window
from jtrace.store.recording.reader import Recording

_CUT_SHORT = (
    "The recording has no ending, and goes as far as {:.3f} s: it is still being written, or was "
    "cut off, or its ending is damaged."
)
_UNTIMED = (
    "Some stacks waited so long for a JVM to name them that their times were not kept. Only the "
    "whole recording has them, so the functions of this part may be off."
)


class _PartSamples:
    """Picks a part's samples by when they were taken, since they may come in any later window."""

    def __init__(self) -> None:
        self.begin_ns = 0
        self.lacks_some = False

    def of(self, window: Window, end_ns: int) -> tuple[Sample, ...]:
        covers_all_so_far = not self.begin_ns and window.end_ns <= end_ns
        if covers_all_so_far:
            return window.samples
        self.lacks_some |= any(sample.late_ns is None for sample in window.samples)
        return tuple(
            sample
            for sample in window.samples
            if sample.late_ns is not None
            and self.begin_ns <= window.start_ns - sample.late_ns < end_ns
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

    def _add_owed_samples(
        self, rollup: Rollup, part: _PartSamples, window: Window, end_ns: int
    ) -> None:
        later = self.recording.windows(self._place)
        while (window.owes_samples or window.is_missing) and (following := next(later, None)):
            window, _ = following
            rollup.add_samples(part.of(window, end_ns))

    def _add_range(
        self, rollup: Rollup, part: _PartSamples, from_s: float, to_s: float
    ) -> tuple[float | None, float, bool]:
        """Returns where the range began and ended, and whether the recording goes on."""
        first_s, last_s, start_ns = None, 0.0, self.recording.start_ns
        for step in self.steps():
            window = step.window
            begin_s, end_s = ((time_ns - start_ns) / 1e9 for time_ns in window[:2])
            if window.is_missing:
                if end_s >= from_s:
                    rollup.add(step)
            elif window.warm_up:
                rollup.add(step)
            elif (begin_s + end_s) / 2 < from_s:
                rollup.add_context(window)
                part.begin_ns = window.end_ns
            elif (begin_s + end_s) / 2 > to_s:
                rollup.add_samples(part.of(window, window.start_ns))
                self._add_owed_samples(rollup, part, window, window.start_ns)
                return first_s, last_s, True
            else:
                samples = part.of(window, window.end_ns)
                rollup.add(step._replace(window=window._replace(samples=samples)))
                first_s, last_s = begin_s if first_s is None else first_s, end_s
                if end_s >= to_s and not window.is_last:
                    self._add_owed_samples(rollup, part, window, window.end_ns)
                    return first_s, last_s, True
        return first_s, last_s, False

    def report(self, from_s: float = 0, to_s: float = float("inf"), detail: int = 1) -> Report:
        """Of the windows that lie mostly within that time."""
        recording = self.recording
        lists_sleepers = recording.header.lists_sleepers and not from_s
        with recording.checking():
            rollup = Rollup(self.setup, list_sleepers=lists_sleepers, detail=detail)
            part = _PartSamples()
            first_s, last_s, goes_on = self._add_range(rollup, part, from_s, to_s)
            if first_s is None:
                damage = "".join(f" ({note})" for note in list(recording.damage_notes)[-1:])
                raise JtraceError(
                    f"no window of {recording.path!r} lies mostly within that time{damage}",
                    f"choose a longer part of its {recording.length_s():.3f} s",
                )
            ending = None if goes_on else recording.ending
            notes = list(ending.notes if ending else () if goes_on else [_CUT_SHORT.format(last_s)])
            if (first_s and from_s) or goes_on:
                notes.append(
                    f"This is the part of the recording from {first_s:.3f} to {last_s:.3f} s."
                )
            notes += [_UNTIMED] * part.lacks_some
            return rollup.report(ending.exit_code if ending else None, notes)
