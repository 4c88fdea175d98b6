"""The thread that finds markers in the code that the target loads, and gets probes onto them."""

import os
import select
import threading
import time
from collections import deque
from contextlib import ExitStack, closing, suppress

from jtrace.collect.bpf.current_phases import PhasesUnderWay
from jtrace.collect.bpf.fork_gate import GateLane
from jtrace.collect.bpf.given_zones import GivenZones
from jtrace.collect.bpf.late_markers import LateMarkers
from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.link_table import LinkTable
from jtrace.collect.bpf.marked_files import MarkedFiles
from jtrace.collect.bpf.marker_finder import MarkerFinder
from jtrace.collect.bpf.marker_links import MarkerLinker
from jtrace.collect.bpf.names import PhaseNames
from jtrace.collect.bpf.process_probes import ProcessProbes
from jtrace.kernel import open_files
from jtrace.kernel.libbpf import RingBuffer
from jtrace.kernel.own_process import CAP_SYS_PTRACE, has_capability
from jtrace.model.settings import Settings, ZoneMode
from jtrace.target.protocol import Target

# After a look at new code, the next waits this long, so that a storm of execs stays cheap.
_REST_S = 0.02
_POLL_S = 0.05
_URGENT_NICENESS = -20
# Looking through thousands of processes for markers must not hold up a view's first frame.
_VIEW_DELAY_S = 0.8
_START_WAIT_S = 30.0
_LAST_LOOK_WAIT_S = 1.0
_STOP_WAIT_S = 10.0
_OWN_PROGRAMS_NOTE = "Without CAP_SYS_PTRACE, markers in other users' programs are not seen."


class MarkerWatcher:
    """Runs a `MarkerFinder` apart from the tracing loop, since a file system may not answer.

    It is constructed once the markers of the processes that are already in the target are live.
    A view of the whole machine does not wait for that.
    """

    def __init__(
        self,
        linker: MarkerLinker,
        ledger: Ledger,
        names: PhaseNames,
        given_zones: GivenZones,
        settings: Settings,
        target: Target,
        *,
        zones: ZoneMode,
        start_ns: int,
    ) -> None:
        self._target, self._hold, self._given_zones = target, target.hold, given_zones
        self._start_ns = start_ns
        libraries = (zone.library or "" for zone in settings.function_zones)
        self._libraries = [library for library in libraries if "/" in library]
        self._delay_s = _VIEW_DELAY_S if settings.is_watched and target.scope.kind == "all" else 0
        self._notes: deque[str] = deque(maxlen=1000)
        note = self._notes.append
        if not (self._hold or has_capability(CAP_SYS_PTRACE)):
            note(_OWN_PROGRAMS_NOTE)
        open_files.raise_limit()
        self._late = LateMarkers(can_hold=bool(self._hold))
        self._events = RingBuffer(ledger.object.map("code_events"))
        kind = target.scope.kind
        table = LinkTable(linker, note, is_shared=kind in ("all", "cgroup"))
        self._probes = ProcessProbes(table, zones_on_demand=zones == "on demand")
        # What watches the whole machine makes nobody wait, unless it was asked for zones.
        self._lane = GateLane() if kind != "all" or zones == "always" else None
        files = MarkedFiles(
            given_zones,
            note,
            zones=zones != "never",
            lane=self._lane,
            call_probes=linker.features.call_probes,
        )
        phases = PhasesUnderWay(ledger, names, target.scope.pid, note)
        self._finder = MarkerFinder(
            self._events, files, self._probes, self._late, phases, self._lane
        )
        self._zones_pid: int | None = None
        self._demand_fd, self._hotplug_fd, self._stop_fd = (os.eventfd(0) for _ in range(3))
        self._is_live, self._has_stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="jtrace-markers", daemon=True)
        self._thread.start()
        self._is_live.wait(0 if self._delay_s else _START_WAIT_S)

    def demand_zones(self, pid: int | None) -> None:
        """Of one process, of all (0), or of none."""
        self._zones_pid = pid
        os.eventfd_write(self._demand_fd, 1)

    def follow_hotplug(self) -> None:
        """Call when a CPU has come online."""
        os.eventfd_write(self._hotplug_fd, 1)

    def _run(self) -> None:
        with ExitStack() as cleanup:
            if self._lane:
                cleanup.callback(self._lane.close)
                with suppress(PermissionError):  # processes wait for this thread, and some spin
                    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _URGENT_NICENESS)
            cleanup.enter_context(closing(self._probes))
            cleanup.enter_context(closing(self._finder.loaded))
            cleanup.callback(self._has_stopped.set)
            cleanup.callback(self._is_live.set)
            if self._hold:
                cleanup.callback(self._hold.close)
            try:
                if self._start():
                    self._is_live.set()
                    self._watch()
            except Exception as error:  # the trace goes on, and says what it lacks
                self._notes.append(f"Markers stopped being followed: {error}.")

    def _start(self) -> bool:
        """Returns whether the trace is still on."""
        poller = select.poll()
        poller.register(self._stop_fd, select.POLLIN)
        if poller.poll(1000 * self._delay_s):
            return False
        if self._target.scope.kind != "launched":
            self._finder.probe_first_processes(self._start_ns)
        else:
            program = self._target.program or ""
            self._finder.probe_command(self._target.scope.pid, program, self._libraries)
        return True

    def _new_poller(self) -> "select.poll":
        poller = select.poll()
        wakers = [self._stop_fd, self._demand_fd, self._hotplug_fd, self._probes.fileno()]
        for fd in (*wakers, *self._finder.loaded.descriptors()):
            poller.register(fd, select.POLLIN)
        if self._hold:
            poller.register(self._hold, select.POLLIN)
        return poller

    def _watch(self) -> None:
        finder, poller = self._finder, self._new_poller()
        rested_at = 0.0
        while True:
            rest_s = rested_at - time.monotonic()
            # A new child may be spinning at its gate, or missing markers, until it has probes.
            is_listening = rest_s <= 0 or bool(self._lane and not self._probes.is_empty)
            poller.register(self._events, select.POLLIN if is_listening else 0)
            if not (ready := dict(poller.poll(0))):
                ready = dict(poller.poll(self._timeout_ms(rest_s)))
                if is_listening:
                    finder.note_quiet()
            finder.take_news()
            if self._hold and self._hold.fileno() in ready:
                finder.serve(self._hold.requests())
            if self._demand_fd in ready:
                os.eventfd_read(self._demand_fd)
                finder.demand_zones(self._zones_pid)
            if self._hotplug_fd in ready:
                os.eventfd_read(self._hotplug_fd)
                finder.loaded.open_on_all_cpus()
                poller = self._new_poller()
            if self._stop_fd in ready:
                return
            if time.monotonic() >= rested_at and finder.has_work:
                finder.look_at_changes()
                rested_at = time.monotonic() + _REST_S

    def _timeout_ms(self, rest_s: float) -> float | None:
        if rest_s > 0:
            return 1000 * rest_s
        if self._finder.has_work:
            return 0
        return 1000 * _POLL_S if self._probes.needs_polling else None

    def take_notes(self, *, is_last: bool) -> list[str]:
        if is_last:
            os.eventfd_write(self._stop_fd, 1)
            self._has_stopped.wait(_LAST_LOOK_WAIT_S)
        notes = self._late.take_notes(is_last=is_last)
        if is_last:
            notes += (f"{refusal}." for refusal in self._given_zones.refusals)
            notes += self._given_zones.notes_on_missing()
        return notes + [self._notes.popleft() for _ in range(len(self._notes))]

    def close(self) -> None:
        os.eventfd_write(self._stop_fd, 1)
        self._thread.join(_STOP_WAIT_S)
        if not self._thread.is_alive():  # else it is stuck on a file system that does not answer
            self._events.close()
            for fd in (self._stop_fd, self._demand_fd, self._hotplug_fd):
                os.close(fd)
