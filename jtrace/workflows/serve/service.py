"""From the loop's steps to snapshots, at most one a second."""

import mmap
import os
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from jtrace import __version__
from jtrace.kernel.cgroups import Hierarchy, mounted_hierarchies
from jtrace.model.settings import Setup
from jtrace.model.totals import metrics
from jtrace.model.totals.energy_log import EnergyLog
from jtrace.model.totals.limits import MIN_REFRESH_S, Limits
from jtrace.model.totals.metrics import Column, single
from jtrace.model.totals.totals import Totals
from jtrace.sensors.clocks import read_unix_offset_ns
from jtrace.tracer import Interrupt, Tracer
from jtrace.workflows.serve.endpoint import Endpoint
from jtrace.workflows.serve.log import Log

if TYPE_CHECKING:
    from jtrace.workflows.serve.pusher import Pusher

# Intervals keep to a grid, so one that ends late shortens the next.
_SHORTEST_REFRESH_NS = round(0.9 * MIN_REFRESH_S * 1e9)


def _exists(hierarchies: list[Hierarchy], path: str) -> bool:
    return any(os.path.isdir(hierarchy.folder(path)) for hierarchy in hierarchies)


def _own_columns(setup: Setup) -> Iterator[Column]:
    yield single(metrics.OWN_CPU, time.process_time_ns())
    with open("/proc/self/statm", "rb") as file:
        yield single(metrics.OWN_MEMORY, int(file.read().split()[1]) * mmap.PAGESIZE)
    yield single(
        metrics.INFO,
        1,
        version=__version__,
        backend=setup.backend,
        sensor=setup.sensor or "",
        model=setup.power_model.name,
        idle=setup.split.options.idle,
    )


class Service:
    """The tracer's interval must not be shorter than `MIN_REFRESH_S`."""

    def __init__(self, endpoint: Endpoint, pusher: "Pusher | None", log: Log) -> None:
        self._endpoint = endpoint
        self._pusher = pusher
        self._log = log

    def run(self, tracer: Tracer, limits: Limits, interrupt: Interrupt) -> None:
        setup, warm_ups = tracer.setup, tracer.warm_up()
        self._log.tell(f"tracing the whole machine, and serving {self._endpoint.url}")
        self._log.note((*setup.notes, *(note for step in warm_ups for note in step.window.notes)))
        start_ns = published_ns = warm_ups[-1].window.end_ns
        del warm_ups  # they list every process
        totals = Totals(setup, limits, start_ns, partial(_exists, mounted_hierarchies()))
        energy_log, was_pushed = EnergyLog(setup), False
        for step in tracer.steps(interrupt, first_interval_s=MIN_REFRESH_S):
            window = step.window
            totals.unix_offset_ns = read_unix_offset_ns()
            totals.add(step)
            self._log.note(window.notes)
            for line in energy_log.add(step):
                self._log.tell(line)
            is_due = step.ends_interval and window.end_ns - published_ns >= _SHORTEST_REFRESH_NS
            if not (is_due or window.is_last):
                continue
            pusher, published_ns = self._pusher, window.end_ns
            snapshot = totals.snapshot(
                *_own_columns(setup),
                *(pusher.columns() if pusher else ()),
                was_last_read=was_pushed or self._endpoint.was_scraped,
            )
            if is_due:
                self._endpoint.publish(snapshot)
            if pusher:
                was_pushed = pusher.offer(snapshot, is_last=window.is_last)
