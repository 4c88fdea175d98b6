"""A tracer's steps on their way to a report, and to a recording if there is one."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from jtrace import __version__
from jtrace.model.accounts import Account, Accounts, Process, Usage
from jtrace.model.attribute import idle_samples
from jtrace.model.report import Report
from jtrace.model.rollup import Rollup
from jtrace.model.step import Attributor, Step
from jtrace.model.window import CgroupName, Window
from jtrace.tracer import Interrupt, Tracer

if TYPE_CHECKING:
    from jtrace.store.recording.writer import Recorder


def _living(report: Report) -> Accounts:
    return Accounts.of(
        Account(
            Process(row.id, row.pid, row.name, False, row.parent_id or 0),
            row.cgroup or "",
            row.phase or "",
            Usage(),
            peak_rss_bytes=row.rss_bytes or 0,
        )
        for row in report.processes
        if row.id and not row.exited
    )


def _cgroup_names(report: Report) -> dict[str, CgroupName]:
    return {r.path: CgroupName(r.name, r.workload) for r in report.cgroups if r.name and r.workload}


class Trace:
    def __init__(
        self,
        tracer: Tracer,
        subject: str,
        recorder: "Recorder | None" = None,
        *,
        lists_sleepers: bool = False,
    ) -> None:
        self.tracer = tracer
        self.subject = subject
        self.recorder: Recorder | None = None
        self._lists_sleepers = lists_sleepers
        self._rollup = Rollup(tracer.setup, list_sleepers=lists_sleepers)
        self._end_ns = 0
        if recorder:
            self.start_recording(recorder)

    def start_recording(self, recorder: "Recorder", so_far: Report | None = None) -> None:
        """Once the trace is under way, `so_far` tells the recording who is there."""
        from jtrace.store.recording.layout import Header

        setup, samples = self.tracer.setup, idle_samples(self.tracer.attributor.state)
        interval_s = self.tracer.interval_s
        recorder.begin(
            Header(setup, self.subject, interval_s, __version__, self._lists_sleepers, samples)
        )
        if so_far:
            origins = self._rollup.zone_origins()
            window = Window(self._end_ns, self._end_ns, _living(so_far), zone_origins=origins)
            window = window._replace(warm_up=True, cgroup_names=_cgroup_names(so_far))
            recorder.add(Attributor(setup).step(window))
        self.recorder = recorder

    def stop_recording(self, exit_code: int | None = None, notes: Iterable[str] = ()) -> None:
        if recorder := self.recorder:
            from jtrace.store.recording.layout import Ending

            self.recorder = None
            recorder.close(Ending(exit_code, tuple(notes)))

    def _take(self, steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            self._rollup.add(step)
            self._end_ns = step.window.end_ns
            if self.recorder:
                self.recorder.add(step)
            yield step

    def warm_up(self) -> list[Step]:
        return list(self._take(self.tracer.warm_up()))

    def steps(
        self,
        interrupt: Interrupt,
        duration_s: float | None = None,
        first_interval_s: float | None = None,
    ) -> Iterator[Step]:
        return self._take(self.tracer.steps(interrupt, duration_s, first_interval_s))

    def finish(self, exit_code: int | None, remark: Callable[[Report], list[str]]) -> Report:
        """`remark` gives the notes that no window can."""
        report = self._rollup.report(exit_code)
        notes = remark(report)
        self.stop_recording(exit_code, notes)
        return report._replace(notes=(*notes, *report.notes))
