"""A recording that a view plays, pauses, steps through and seeks in."""

import copy
import pickle
import select
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from jtrace.model.rollup import Rollup
from jtrace.model.step import Step
from jtrace.model.watch.feed import Controls, Figures, Snapshot, Source
from jtrace.model.watch.watch import Watch
from jtrace.workflows.mailbox import Requests
from jtrace.workflows.playback import Playback

_MAX_CHECKPOINTS = 64
_FIRST_CHECKPOINT_GAP_S = 60.0
# After a seek, graphs reach back this many intervals.
_LEAD_INTERVALS = 80
# Longer intervals play faster than they happened.
_LONGEST_FRAME_S = 1.0
_PROGRESS_GAP_S = 0.3
_NEARLY = 0.9
_TOLERANCE_S = 1e-6


class _Checkpoint(NamedTuple):
    playback: Playback
    so_far: bytes
    """A pickled Rollup. It never leaves this process."""


class ReplayFeed:
    """Implements `Feed`. Its work is done by the thread that takes the snapshots."""

    def __init__(self, playback: Playback) -> None:
        recording = playback.recording
        self._length_s = recording.length_s()
        self.source = Source(recording.header.subject, playback.setup, self._length_s)
        self._start_ns, self._recorded_interval_s = recording.start_ns, recording.header.interval_s
        self._controls = Controls(recording.header.interval_s)
        self._requests = Requests()
        self._playback = playback
        self._steps = playback.steps()
        self._watch = Watch(playback.setup, start_ns=self._start_ns)
        self._checkpoints = [self._checkpoint(self._watch.so_far)]
        self._checkpoint_gap_s = _FIRST_CHECKPOINT_GAP_S
        self._figures: Figures | None = None
        self._wanted_s: float | None = None
        self._wanted_intervals = 0
        self._is_stopped = False

    def _checkpoint(self, so_far: Rollup) -> _Checkpoint:
        so_far.fold()
        return _Checkpoint(copy.copy(self._playback), zlib.compress(pickle.dumps(so_far), 1))

    def _keep_checkpoint(self, so_far: Rollup) -> None:
        since_s = self._playback.position_s - self._checkpoints[-1].playback.position_s
        if since_s >= self._checkpoint_gap_s:
            self._checkpoints.append(self._checkpoint(so_far))
        if len(self._checkpoints) > _MAX_CHECKPOINTS:
            del self._checkpoints[1::2]
            self._checkpoint_gap_s *= 2

    def _ends_frame(self, step: Step, begin_s: float) -> bool:
        interval_s = self._controls.interval_s
        if step.window.warm_up or (
            interval_s >= self._recorded_interval_s and not step.ends_interval
        ):
            return False
        is_long_enough = self._playback.position_s - begin_s >= _NEARLY * interval_s
        return is_long_enough or interval_s == self._recorded_interval_s

    def _play_interval(self) -> bool:
        """Returns whether there was one."""
        begin_s = self._playback.position_s
        for step in self._steps:
            self._watch.add(step)
            if self._ends_frame(step, begin_s):
                break
        else:  # where the last windows are damaged, the end comes sooner than it seemed
            self._length_s = min(self._length_s, self._playback.position_s)
        if has_moved := self._playback.position_s > begin_s:
            self._watch.end_interval()
            self._keep_checkpoint(self._watch.so_far)
        if self._is_at_end:  # no interval follows to tell of damage there
            for step in self._steps:
                self._watch.so_far.add(step)
        return has_moved

    def _restart_before(self, position_s: float) -> Iterator[None]:
        """Yields as it goes."""
        earlier = (c for c in reversed(self._checkpoints) if c.playback.position_s <= position_s)
        playback, pickled = next(earlier, self._checkpoints[0])
        self._playback = copy.copy(playback)
        self._steps, so_far = self._playback.steps(), pickle.loads(zlib.decompress(pickled))
        for step in self._steps if self._playback.position_s < position_s else ():
            so_far.add(step)
            if step.ends_interval:
                self._keep_checkpoint(so_far)
                if self._playback.position_s >= position_s:
                    break
            yield
        self._watch = Watch(playback.setup, so_far, self._start_ns)
        self._watch.open_process(self._controls.opened_id)

    def _go_to(self, position_s: float, *, restarts: bool) -> Iterator[None]:
        """To the first interval that ends then or later. Yields as it goes."""
        interval_s = max(self._controls.interval_s, self._recorded_interval_s)
        lead_s = position_s - _LEAD_INTERVALS * interval_s
        if restarts or not lead_s <= self._playback.position_s < position_s:
            yield from self._restart_before(lead_s)
        while self._play_interval() and self._playback.position_s < position_s - _TOLERANCE_S:
            yield

    def _seek(self) -> Iterator[Snapshot]:
        """A newer wish takes the place of the one under way."""
        restarts = self._figures is None or (
            self._controls.opened_id != (self._figures.opened and self._figures.opened.process.id)
        )
        told_at = time.monotonic()
        while (wanted_s := self._wanted_s) is not None and not self._is_stopped:
            for _ in self._go_to(wanted_s, restarts=restarts):
                self._requests.serve()
                if self._is_stopped or self._wanted_s != wanted_s:
                    restarts = True
                    break
                if time.monotonic() - told_at > _PROGRESS_GAP_S:
                    told_at = time.monotonic()
                    yield Snapshot(self._figures, self._controls, None, self._playback.position_s)
            else:
                self._wanted_s = None

    def _advance(self, is_due: bool) -> Iterator[Snapshot]:
        earlier = self._watch, self._playback.position_s, self._length_s
        yield from self._seek()
        for _ in range(self._wanted_intervals or is_due):
            self._play_interval()
        self._wanted_intervals = 0
        if self._is_stopped:
            return
        if earlier != (self._watch, self._playback.position_s, self._length_s):
            self._figures = self._watch.figures()
        if self._is_at_end:
            self._controls = self._controls._replace(is_paused=True)
        yield Snapshot(self._figures, self._controls)

    @property
    def _is_at_end(self) -> bool:
        return self._playback.position_s >= self._length_s

    def snapshots(self) -> Iterator[Snapshot]:
        due_at = 0.0
        with closing(self._requests), self._playback.recording.checking():
            while not self._is_stopped:
                is_due = self._figures is None or (
                    not self._controls.is_paused and time.monotonic() >= due_at
                )
                if is_due or self._wanted_s is not None:
                    due_at = time.monotonic() + min(self._controls.interval_s, _LONGEST_FRAME_S)
                yield from self._advance(is_due and self._wanted_s is None)
                wait_s = None if self._controls.is_paused else max(0, due_at - time.monotonic())
                if not self._is_stopped:
                    select.select([self._requests], [], [], wait_s)
                self._requests.serve()

    def _change(self, **changes: object) -> None:
        self._controls = self._controls._replace(**changes)  # type: ignore[arg-type]
        if changes.get("is_paused") is False and self._is_at_end:
            self._want(0)

    def _want(self, position_s: float) -> None:
        self._wanted_s = min(max(0, position_s), self._length_s)

    def _open(self, process_id: int | None) -> None:
        self._change(opened_id=process_id)
        self._watch.open_process(process_id)
        if process_id is None:
            self._figures = self._figures and self._figures._replace(opened=None)
        elif self._wanted_s is None:  # so that its recent past is there to see
            self._want(self._playback.position_s)

    def _step(self, intervals: int) -> None:
        self._change(is_paused=True)
        if intervals > 0:
            self._wanted_intervals += intervals
        elif self._figures:
            now_s = self._playback.position_s if self._wanted_s is None else self._wanted_s
            starts_s = (moment.end_s - moment.duration_s for moment in self._figures.moments)
            earlier_s = [start_s for start_s in starts_s if start_s < now_s - _TOLERANCE_S]
            self._want(min(earlier_s[intervals:], default=now_s - self._controls.interval_s))

    def set_interval(self, interval_s: float) -> None:
        self._requests.send(partial(self._change, interval_s=interval_s))

    def set_paused(self, is_paused: bool) -> None:
        self._requests.send(partial(self._change, is_paused=is_paused))

    def open_process(self, process_id: int | None) -> None:
        self._requests.send(partial(self._open, process_id))

    def follow_all_zones(self, is_wanted: bool) -> None:
        """A recording has the zones that it has."""

    def record(self, path: str | None) -> None:
        """It is a recording already."""

    def seek(self, position_s: float) -> None:
        self._requests.send(partial(self._want, position_s))

    def step(self, intervals: int) -> None:
        self._requests.send(partial(self._step, intervals))

    def stop(self) -> None:
        self._requests.send(partial(setattr, self, "_is_stopped", True))
