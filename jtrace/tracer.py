"""The one loop: close a window, read the sensors, attribute. Every report comes from here."""

import os
import select
import time
from collections.abc import Iterator
from functools import partial
from math import inf
from typing import Protocol

from jtrace.collect.bpf.plan import LedgerPlan
from jtrace.collect.choice import open_collector, with_fallback
from jtrace.collect.protocol import Collector
from jtrace.energy_setup import open_sensor
from jtrace.errors import JtraceError
from jtrace.kernel import open_files
from jtrace.kernel.memory_counts import coarse_step_bytes
from jtrace.model.accounts import PEAK_RSS
from jtrace.model.focus import Focus
from jtrace.model.settings import MAX_INTERVAL_S, MIN_INTERVAL_S, Settings, Setup
from jtrace.model.step import Attributor, Step
from jtrace.model.window import NEVER_NS, Window, from_the_start
from jtrace.sensors.clocks import ClockWatch
from jtrace.sensors.gauge_set import GaugeSet
from jtrace.sensors.gpu.gpu_set import GpuSet
from jtrace.sensors.meter_set import MeterSet
from jtrace.sensors.protocol import EnergySensor
from jtrace.sensors.ticks import Readings, read_at_tick
from jtrace.target.protocol import Target
from jtrace.target.user import invoking_user
from jtrace.target.workloads import Workloads
from jtrace.trace_setup import describe_trace

# The kernel's accounts are emptied at least this often, whatever the interval.
_LONGEST_WINDOW_S = 1.0
_SHORTEST_WINDOW_NS = round(MIN_INTERVAL_S * 1e9)
# Unless idle power is known, a command waits while the sensor shows it: longer on a busy machine.
_IDLE_SAMPLES_S = (0.2, 0.4)
# A parent learns of an exit just before the dead task's last switch.
_LAST_SWITCH_WAIT_NS = 50_000_000
# Gauges bracket the trace, unless they take longer than this.
_OUTER_GAUGE_WAIT_S = 0.25
_RESTART_GAUGE_WAIT_S = 0.005


class Interrupt(Protocol):
    """Something that may end a trace early, such as a signal."""

    def fileno(self) -> int: ...

    def should_stop(self) -> bool:
        """Called when the descriptor is readable."""


def _longest_window_ns(settings: Settings, sensor: EnergySensor | None) -> int:
    longest_s = MAX_INTERVAL_S if settings.backend == "none" else _LONGEST_WINDOW_S
    if sensor:
        longest_s = min(longest_s, sensor.longest_interval_s / 2)
    return round(max(MIN_INTERVAL_S, longest_s) * 1e9)


class Tracer:
    """With `target_waits`, the target itself asked for the trace, and rests until it is live."""

    def __init__(
        self,
        settings: Settings,
        target: Target,
        *,
        target_waits: bool = False,
        plan: LedgerPlan | None = None,
    ) -> None:
        """`plan` is from a caller that has begun the load early."""
        if not plan:
            open_files.require_room(open_files.FOR_A_TRACE)
        self._target = target
        self._renames_initial_phase = target_waits
        self._sees_the_start = target_waits or target.scope.kind == "launched"
        self._sensor = open_sensor(settings)
        self._gpus = GpuSet(
            settings, target.scope, target.environment, shares_environment=self._sees_the_start
        )
        settings, setup, self._collector = with_fallback(settings, partial(self._open, plan=plan))
        setup = self._collector.describe(setup, settings)
        self._gauges = GaugeSet(settings, target.scope)
        self._meters = MeterSet(settings, invoking_user(os.environ))
        self._workloads = Workloads(settings.host_root)
        self._clocks = ClockWatch(setup.unix_offset_ns)
        self._interval_ns = round(settings.interval_s * 1e9)
        self._interval_end_ns = 0
        self._end_ns = 0
        self._root_is_closed = False
        self._is_hurried = False
        self._tasks_lost_early = 0
        self._untold_memory_step_bytes = coarse_step_bytes()
        self._longest_window_ns = _longest_window_ns(settings, self._sensor)
        try:
            gpus, notes = self._gpus.open()
            open_files.require_room(0)
        except JtraceError:
            self.close()
            raise
        self.setup = setup._replace(gpus=gpus, notes=(*setup.notes, *notes))
        self.attributor = Attributor(self.setup)

    def _open(
        self, settings: Settings, plan: LedgerPlan | None
    ) -> tuple[Settings, Setup, Collector]:
        target = self._target
        setup = describe_trace(settings, target, self._sensor, sees_the_start=self._sees_the_start)
        return settings, setup, open_collector(settings, target, setup.initial_phase, plan)

    def _step(
        self,
        *,
        warm_up: bool = False,
        ends_interval: bool = False,
        is_last: bool = False,
        readings: Readings | None = None,
    ) -> Step:
        self._end_ns = time.monotonic_ns()
        self._is_hurried = False
        if readings is None:
            readings = self._sensor.read(self._end_ns) if self._sensor else ()
        window = self._collector.collect(self._end_ns, is_last=is_last)
        self._end_ns = window.end_ns
        self._gauges.follow(window.accounts.owners)
        if not warm_up:
            self._gauges.refresh(_OUTER_GAUGE_WAIT_S if is_last else 0)
        gauges, notes = self._gauges.take()
        window = window._replace(
            readings=readings,
            warm_up=warm_up,
            is_last=is_last,
            gauges=gauges,
            notes=(*window.notes, *notes, *self._clocks.take_notes(), *self._memory_notes(window)),
        )
        window = self._with_early_losses(window)
        window = self._meters.fill(window, _OUTER_GAUGE_WAIT_S if is_last else 0)
        next_end_ns = self._end_ns + self._interval_ns if warm_up else self._interval_end_ns
        window = self._collector.complete(window, next_end_ns, ends_interval=ends_interval)
        if self._renames_initial_phase:
            window = from_the_start(window)
        if self.setup.gpus:
            if is_last:
                self._gpus.catch_up(window.end_ns)
            window = self._gpus.complete(window)
        if root_pid := self._target.scope.pid:
            processes = (owner.process for owner in window.accounts.owners)
            self._root_is_closed |= any(p.exited and p.pid == root_pid for p in processes)
        return self._workloads.complete(self.attributor.step(window, ends_interval=ends_interval))

    def _memory_notes(self, window: Window) -> list[str]:
        """Tells once that the kernel's step is over a hundredth of some process's memory."""
        step_bytes = self._untold_memory_step_bytes
        if not step_bytes or min(window.accounts.column(PEAK_RSS), default=inf) >= 100 * step_bytes:
            return []
        self._untold_memory_step_bytes = None
        return [
            "With this many CPUs, the kernel counts a process's memory in steps of "
            f"{step_bytes >> 10:,} KiB. A peak can be off by three steps for each CPU that it used."
        ]

    def _with_early_losses(self, window: Window) -> Window:
        """A task that was lost while the trace warmed up is missing from the windows that count."""
        lost = dict(window.lost)
        self._tasks_lost_early += lost.pop("tasks", 0)
        if self._tasks_lost_early and not window.warm_up:
            lost["tasks"], self._tasks_lost_early = self._tasks_lost_early, 0
        return window._replace(lost=lost)

    def warm_up(self) -> list[Step]:
        """Call once, before `steps`. Counting begins as this returns."""
        self._gpus.catch_up(time.monotonic_ns())
        self._gauges.refresh(_OUTER_GAUGE_WAIT_S)
        must_learn_idle = self._sees_the_start and not self.setup.split.knows_idle
        if not (self._sensor and must_learn_idle and read_at_tick(self._sensor)[1]):
            return [self._step(warm_up=True, readings=self._baseline())]
        steps = [self._step(warm_up=True, readings=())]
        for sample_s in _IDLE_SAMPLES_S:
            time.sleep(sample_s)
            self._gauges.refresh(_RESTART_GAUGE_WAIT_S)
            steps.append(self._step(warm_up=True, readings=read_at_tick(self._sensor)[0]))
            if all(idle.source == "quiet" for idle in steps[-1].attribution.idle.values()):
                break
        return steps

    def _baseline(self) -> Readings:
        """What was drawn before the first window is nobody's."""
        if self._sensor:
            self._sensor.read(time.monotonic_ns())
        return ()

    def restart(self) -> Step:
        """Between `warm_up` and `steps`: counting begins now instead."""
        self._gauges.refresh(_RESTART_GAUGE_WAIT_S)
        return self._step(warm_up=True)

    def hurry(self) -> None:
        """Closes the open window as soon as a phase's edge would."""
        self._is_hurried = True

    @property
    def interval_s(self) -> float:
        return self._interval_ns / 1e9

    def set_focus(self, focus: Focus) -> None:
        self._collector.set_focus(focus)
        self.hurry()

    def set_interval(self, interval_s: float) -> None:
        """The interval that is under way changes too."""
        interval_ns = round(interval_s * 1e9)
        self._interval_end_ns += interval_ns - self._interval_ns
        self._interval_ns = interval_ns
        self.hurry()

    def steps(
        self,
        interrupt: Interrupt,
        duration_s: float | None = None,
        first_interval_s: float | None = None,
    ) -> Iterator[Step]:
        """Yields until the duration is over, the interrupt says so, or the target ends."""
        stop_ns = NEVER_NS if duration_s is None else self._end_ns + round(duration_s * 1e9)
        first_ns = round(first_interval_s * 1e9) if first_interval_s else self._interval_ns
        self._interval_end_ns = self._end_ns + min(first_ns, self._interval_ns)
        self._target.begin()
        self._gauges.target_began()
        while True:
            longest_end_ns = self._end_ns + self._longest_window_ns
            until_ns = min(stop_ns, self._interval_end_ns, longest_end_ns)
            is_interrupted = self._wait(until_ns, interrupt)
            now_ns = time.monotonic_ns()
            self._clocks.woke(until_ns, now_ns)
            if self._target.has_ended():
                yield from self._steps_until_last_switch()
                break
            if is_interrupted or now_ns >= stop_ns:
                break
            ends_interval = now_ns >= self._interval_end_ns
            if ends_interval:
                # After a stop or a suspend, the intervals that were missed are not made up.
                self._interval_end_ns = max(
                    self._interval_end_ns + self._interval_ns, now_ns + self._interval_ns // 2
                )
            yield self._step(ends_interval=ends_interval)
        yield self._step(is_last=True)

    def _wait(self, until_ns: int, interrupt: Interrupt) -> bool:
        """Until the window should close. Returns whether the trace is interrupted."""
        poller = select.poll()
        for fd in (interrupt.fileno(), self._target.exit_fd):
            if fd is not None:
                poller.register(fd, select.POLLIN)
        # A phase edge closes the window, so that energy does not smear across phases.
        follows_edges = self._target.scope.kind != "all"
        listens_from_ns = 0
        while True:
            now_ns = time.monotonic_ns()
            is_listening = now_ns >= listens_from_ns
            if is_listening and self._collector.take_news() and follows_edges:
                self.hurry()
            if self._is_hurried:
                until_ns, is_listening = min(until_ns, self._end_ns + _SHORTEST_WINDOW_NS), False
            poller.register(self._collector.fileno(), select.POLLIN * is_listening)
            wake_ns = min(until_ns, listens_from_ns) if now_ns < listens_from_ns else until_ns
            ready = dict(poller.poll(max(0, wake_ns - now_ns) / 1e6))
            if interrupt.fileno() in ready and interrupt.should_stop():
                return True
            if self._target.exit_fd in ready or time.monotonic_ns() >= until_ns:
                return False
            if self._collector.fileno() in ready:
                self._is_hurried |= self._collector.take_news() and follows_edges
                listens_from_ns = time.monotonic_ns() + _SHORTEST_WINDOW_NS

    def _steps_until_last_switch(self) -> Iterator[Step]:
        deadline_ns = time.monotonic_ns() + _LAST_SWITCH_WAIT_NS
        while self._target.scope.pid and not self._root_is_closed and self._end_ns < deadline_ns:
            yield self._step()
            if not self._root_is_closed:
                time.sleep(0.0002)

    def close(self) -> None:
        self._gpus.close()
        self._meters.close()
        self._gauges.close()
        self._collector.close()
        if self._sensor:
            self._sensor.close()
