"""A trace that a view watches and steers."""

import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from jtrace.errors import JtraceError
from jtrace.model.focus import Focus
from jtrace.model.step import Step
from jtrace.model.watch.feed import Controls, Feed, Figures, Message, Snapshot, Source
from jtrace.model.watch.watch import Watch
from jtrace.target.user import User
from jtrace.tracer import Interrupt
from jtrace.workflows.mailbox import LatestSnapshot, Requests
from jtrace.workflows.trace import Trace

# So that a view has figures to show at once.
_FIRST_INTERVAL_S = 0.2


class LiveFeed:
    """Implements `Feed`, and is its own trace's `Interrupt`, which hands on to the given one."""

    def __init__(self, trace: Trace, interrupt: Interrupt, file_owner: User | None) -> None:
        self.source = Source(trace.subject, trace.tracer.setup)
        self._trace = trace
        self._interrupt = interrupt
        self._file_owner = file_owner
        self._watch = Watch(trace.tracer.setup)
        self._controls = Controls(trace.tracer.interval_s)
        self._figures: Figures | None = None
        self._newest: Figures | None = None
        self._message: Message | None = None
        self._is_ending = self._is_recording_ending = False
        self._failure: BaseException | None = None
        self._requests, self._snapshots = Requests(), LatestSnapshot()
        self._either = select.epoll()
        for file in (self._requests, interrupt):
            self._either.register(file.fileno(), select.EPOLLIN)

    def watch(
        self,
        show: Callable[[Feed], None],
        duration_s: float | None = None,
        carry_on: Callable[[threading.Thread], None] | None = None,
    ) -> None:
        """Ends with the trace. That ends with the view, unless `carry_on` waits for its thread."""
        for step in self._trace.warm_up():
            self._watch.add(step)
        loop = threading.Thread(target=self._run, args=(duration_s,), name="jtrace-loop")
        with closing(self._requests), closing(self._either):
            loop.start()
            try:
                show(self)
            finally:
                self._requests.send(partial(self._leave, is_ending=carry_on is None))
                if carry_on:
                    carry_on(loop)
                loop.join()
        if self._failure:
            raise self._failure

    def _run(self, duration_s: float | None) -> None:
        try:
            for step in self._trace.steps(self, duration_s, _FIRST_INTERVAL_S):
                if not self._snapshots.has_ended:
                    self._add(step)
        except BaseException as error:  # raised again once the terminal is restored
            self._failure = error
        finally:
            self._snapshots.end()

    def _add(self, step: Step) -> None:
        self._watch.add(step)
        if (recorder := self._trace.recorder) and (recorder.failure or self._is_recording_ending):
            self._record(None)
        if step.ends_interval:
            self._watch.end_interval()
            self._newest = self._watch.figures()
            if not self._controls.is_paused:
                self._figures = self._newest
                self._publish()

    def _publish(self) -> None:
        recorder = self._trace.recorder
        controls = self._controls._replace(recording=recorder.path if recorder else None)
        self._snapshots.put(Snapshot(self._figures, controls, self._message))

    def _tell(self, text: str, *, is_failure: bool = False) -> None:
        self._message = Message(self._message.number + 1 if self._message else 1, text, is_failure)
        self._publish()

    def fileno(self) -> int:
        return self._either.fileno()

    def should_stop(self) -> bool:
        is_signalled = self._interrupt.fileno() in dict(self._either.poll(0))
        self._requests.serve()
        return (is_signalled and self._interrupt.should_stop()) or self._is_ending

    def _leave(self, *, is_ending: bool) -> None:
        self._is_ending = is_ending

    def _change(self, **changes: object) -> None:
        earlier, tracer = self._controls, self._trace.tracer
        self._controls = controls = earlier._replace(**changes)  # type: ignore[arg-type]
        if controls.interval_s != earlier.interval_s:
            tracer.set_interval(controls.interval_s)
        if not controls.is_paused:
            self._figures = self._newest
        if controls.opened_id != earlier.opened_id:
            self._watch.open_process(controls.opened_id)
            self._figures = self._figures and self._watch.with_opened(self._figures)
            self._newest = self._newest and self._watch.with_opened(self._newest)
        if changes.keys() & {"opened_id", "all_zones"}:
            opened = self._figures.opened if self._figures else None
            pid = opened.process.pid if opened and not opened.process.exited else None
            tracer.set_focus(Focus(controls.opened_id or 0, pid or 0, controls.all_zones))
        self._publish()

    def _end_recording(self) -> None:
        """After the open window, which may be its only one."""
        self._is_recording_ending = True
        self._trace.tracer.hurry()

    def _record(self, path: str | None) -> None:
        from jtrace.store.recording.writer import Recorder

        self._is_recording_ending = False
        if earlier := self._trace.recorder:
            self._trace.stop_recording()
            text = str(earlier.failure or f"The recording is in {earlier.path}")
            self._tell(text, is_failure=bool(earlier.failure))
        if path is None:
            return
        if path.startswith("~/") and self._file_owner:  # sudo made HOME root's
            path = self._file_owner.variables.get("HOME", "~") + path[1:]
        path, recorder = os.path.expanduser(path), None
        try:
            recorder = Recorder(path, self._file_owner)
            self._trace.start_recording(recorder, self._watch.so_far.report())
        except JtraceError as error:
            if recorder:
                recorder.close()
            self._tell(str(error), is_failure=True)
        else:
            self._tell(f"Recording to {path}")

    def snapshots(self) -> Iterator[Snapshot]:
        return iter(self._snapshots)

    def set_interval(self, interval_s: float) -> None:
        self._requests.send(partial(self._change, interval_s=interval_s))

    def set_paused(self, is_paused: bool) -> None:
        self._requests.send(partial(self._change, is_paused=is_paused))

    def open_process(self, process_id: int | None) -> None:
        self._requests.send(partial(self._change, opened_id=process_id))

    def follow_all_zones(self, is_wanted: bool) -> None:
        self._requests.send(partial(self._change, all_zones=is_wanted))

    def record(self, path: str | None) -> None:
        self._requests.send(self._end_recording if path is None else partial(self._record, path))

    def seek(self, position_s: float) -> None:
        """There is only the present."""

    def step(self, intervals: int) -> None:
        """There is only the present."""

    def stop(self) -> None:
        self._snapshots.end()
