"""Reports of the whole machine, one an interval."""

import os
from collections.abc import Iterable, Iterator

from jtrace.model.feed import Snapshot
from jtrace.model.report import Report
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Setup
from jtrace.model.step import Step
from jtrace.tracer import Tracer

# So that a view has figures to show at once.
_FIRST_INTERVAL_S = 0.3


def interval_reports(setup: Setup, steps: Iterable[Step]) -> Iterator[Report]:
    rollup = Rollup(setup)
    for step in steps:
        rollup.add(step)
        if step.ends_interval:
            yield rollup.report()
            rollup = Rollup(setup)


class LiveFeed:
    """Implements `Feed`, and is its own trace's `Interrupt`."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._so_far = Rollup(tracer.setup, list_sleepers=True)
        self._stop_fd = os.eventfd(0)

    def _steps(self) -> Iterator[Step]:
        for steps in (self._tracer.warm_up(), self._tracer.steps(self, None, _FIRST_INTERVAL_S)):
            for step in steps:
                self._so_far.add(step)
                yield step

    def snapshots(self) -> Iterator[Snapshot]:
        for latest in interval_reports(self._tracer.setup, self._steps()):
            yield Snapshot(latest, self._so_far.report())

    def stop(self) -> None:
        os.eventfd_write(self._stop_fd, 1)

    def fileno(self) -> int:
        return self._stop_fd

    def should_stop(self) -> bool:
        return True

    def close(self) -> None:
        os.close(self._stop_fd)
