"""Turning the kernel ledger's records into windows."""

import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack

from jtrace.collect.bpf.cgroup_paths import CgroupPaths
from jtrace.collect.bpf.cpus import Cpus
from jtrace.collect.bpf.given_zones import GivenZones
from jtrace.collect.bpf.ledger import RawAccount
from jtrace.collect.bpf.marker_links import MarkerLinker
from jtrace.collect.bpf.marker_watcher import MarkerWatcher
from jtrace.collect.bpf.names import PhaseNames
from jtrace.collect.bpf.network_traffic import NetworkTraffic
from jtrace.collect.bpf.phase_spans import PhaseSpans
from jtrace.collect.bpf.plan import LedgerPlan
from jtrace.collect.bpf.raw_accounts import AccountReader, of_exited_processes
from jtrace.collect.bpf.zones import ZoneCollector
from jtrace.collect.opened_threads import OpenedThreads
from jtrace.collect.unavailable import with_unavailable
from jtrace.ebpf import records
from jtrace.ebpf.records import EventKind, Loss, SharedAccount
from jtrace.kernel import libbpf
from jtrace.model.focus import Focus
from jtrace.model.settings import Settings, Setup, StackOptions
from jtrace.model.window import Window
from jtrace.target.protocol import Target
from jtrace.target.user import invoking_user

_LOSS_NAMES = [loss.name.removeprefix("LOST_").lower() for loss in Loss]
_FREEING_WAIT_S = 0.25
_NO_TURNS_NOTE = (
    "This kernel does not tell BPF when counters share the PMU, so they take no turns: those that "
    "do not fit on it are unknown."
)
_HOTPLUG_NOTE = (
    "A CPU came online during the trace. It had no counters and no stack samples until the next "
    "window, so the counts of work in that gap are scaled up, or unknown."
)


class BpfCollector:
    """Live once constructed. Its first window holds what happened while it started."""

    def __init__(self, settings: Settings, target: Target, plan: LedgerPlan) -> None:
        self._features, self._choice, self._zone_mode = plan.features, plan.events, plan.zone_mode
        self._counter_names = tuple(event.name for event in self._choice.counted)
        self._ledger = plan.ledger
        self._uses_perf_events = bool(self._choice.counted or settings.stacks)
        self._state_so_far = records.LedgerState()
        self._notes: deque[str] = deque(self._choice.notes, maxlen=1000)
        self._focus = Focus()
        self._threads: OpenedThreads | None = None
        given_zones = GivenZones(settings, call_probes=self._features.call_probes)
        with ExitStack() as cleanup:
            cleanup.callback(plan.close)
            self._ledger.wait_until_loaded()
            self._linker = MarkerLinker(self._ledger)
            self._cpus = Cpus(plan, settings.sysfs)
            self._load_probes(settings.probes, cleanup)
            self._open_readers(plan, given_zones, cleanup)
            self._go_live(cleanup)
            self._follow_markers(settings, target, given_zones, cleanup)
            self._start_sampling(settings.stacks, cleanup)
            self._cleanup = cleanup.pop_all()

    def _load_probes(self, paths: Sequence[str], cleanup: ExitStack) -> None:
        self._probes = None
        if paths:
            from jtrace.collect.probes.user_probes import UserProbes

            self._probes = UserProbes(paths, self._ledger, self._notes.append)
            cleanup.callback(self._probes.close)
            self._counter_names += self._probes.names

    def _open_readers(self, plan: LedgerPlan, given_zones: GivenZones, cleanup: ExitStack) -> None:
        maps, note = self._ledger.object, self._notes.append
        self._cgroups = CgroupPaths(*plan.hierarchies, self.take_news)
        self._phase_names = PhaseNames(self._ledger, note)
        self._spans = PhaseSpans(self._phase_names)
        self._zones = ZoneCollector(self._ledger, self._linker, given_zones.names, note)
        cleanup.callback(self._zones.close)
        self._accounts = AccountReader(
            self._cgroups,
            self._phase_names,
            self._zones.paths,
            self._cpus.classes.__getitem__,
            len(self._counter_names),
        )
        self._events = libbpf.RingBuffer(maps.map("events"))
        cleanup.callback(self._events.close)
        self._traffic = NetworkTraffic(
            maps.map("network_events"), self._cgroups, plan.host_networks
        )
        cleanup.callback(self._traffic.close)

    def _go_live(self, cleanup: ExitStack) -> None:
        self._cpus.open_counters()
        self._ledger.begin(cleanup)
        self._cpus.start_counting()
        self._cpus.flush()
        self._start_ns = self._ledger.state().window_start_ns
        self._census = self._ledger.drain()

    def _follow_markers(
        self, settings: Settings, target: Target, given_zones: GivenZones, cleanup: ExitStack
    ) -> None:
        self._watcher = MarkerWatcher(
            self._linker,
            self._ledger,
            self._phase_names,
            given_zones,
            settings,
            target,
            zones=self._zone_mode,
            start_ns=self._start_ns,
        )
        cleanup.callback(self._watcher.close)
        if given_zones.refusals:
            raise given_zones.refusals[0]
        self._tokens = None
        if target.tokens:
            from jtrace.collect.bpf.injected_phases import TokenInjector

            self._tokens = TokenInjector(self._ledger, self._phase_names, target.tokens)
            cleanup.callback(self._tokens.close)

    def _start_sampling(self, options: StackOptions | None, cleanup: ExitStack) -> None:
        self._stacks = None
        if options:
            from jtrace.collect.stacks.collector import StackCollector

            user = invoking_user(os.environ)
            self._stacks = StackCollector(
                options, self._ledger, self._cpus, self._phase_names, user
            )
            cleanup.callback(self._stacks.close)

    def describe(self, setup: Setup, settings: Settings) -> Setup:
        setup = with_unavailable(setup, settings, self._choice.unavailable)
        if self._choice.counted and not self._features.counter_times:
            setup = setup._replace(notes=(*setup.notes, _NO_TURNS_NOTE))
        setup = setup._replace(
            backend="bpf",
            zones=self._zone_mode,
            counted_events=self._counter_names,
        )
        return self._stacks.describe(setup) if self._stacks else setup

    def set_focus(self, focus: Focus) -> None:
        """From the next window on."""
        self._focus = focus

    def _apply_focus(self) -> None:
        focus, ledger = self._focus, self._ledger
        if focus.process_id != ledger.opened_process:
            ledger.opened_process = focus.process_id
            self._threads = OpenedThreads(focus.pid) if focus.pid else None
        zones_for = records.EVERY_PROCESS if focus.all_zones else focus.process_id
        if self._zone_mode == "on demand" and zones_for != ledger.zones_for:
            ledger.zones_for = zones_for
            self._watcher.demand_zones(0 if focus.all_zones else focus.pid or None)
            self._zones.start_afresh()

    def fileno(self) -> int:
        return self._events.fileno()

    def take_news(self) -> bool:
        for record in self._events.take():
            if record[0] == EventKind.EVENT_CGROUP_REMOVED:
                self._cgroups.note_removal(records.CgroupEvent.from_buffer_copy(record))
            else:
                self._spans.note_end(records.SpanEvent.from_buffer_copy(record))
        return self._spans.has_new_phase

    def _flush(self, *, is_last: bool) -> list[RawAccount]:
        """Ends the window, and returns its accounts."""
        self._cpus.flush(is_last=is_last)
        accounts, self._census = self._census + self._ledger.drain(), []
        return self._probes.complete(accounts) if self._probes else accounts

    def _accounts_of_the_dying(self) -> list[RawAccount]:
        """For the last window. A task whose last switch was missed is closed when it is freed."""
        deadline = time.monotonic() + _FREEING_WAIT_S
        while self._ledger.state().dying_tasks and time.monotonic() < deadline:
            time.sleep(0.001)
        return of_exited_processes(self._flush(is_last=False))

    def collect(self, end_ns: int, *, is_last: bool = False) -> Window:
        if self._tokens and is_last:
            self._notes += self._tokens.finish(end_ns)
        self._apply_focus()
        if self._cpus.follow_hotplug():
            self._watcher.follow_hotplug()
            if self._uses_perf_events:
                self._notes.append(_HOTPLUG_NOTE)
        raw_accounts = self._flush(is_last=is_last)
        state, earlier = self._ledger.state(), self._state_so_far
        # On a busy machine, much may have run since the caller read the clock.
        end_ns = state.window_start_ns
        # Edges first: a marker reports the span that it ends before it shows the new one.
        edges = list(self._ledger.latest_edges()) if state.timelines_created else []
        background = self._cpus.take_shared(SharedAccount.ACCOUNT_OTHERS)
        busy_ns_by_cpu = self._cpus.take_busy_ns()
        if is_last and state.dying_tasks:
            raw_accounts += self._accounts_of_the_dying()
        self.take_news()
        spans = self._spans.take(edges, end_ns)

        has_spilled = state.lost[Loss.LOST_ACCOUNTS]
        spilled = self._cpus.take_shared(SharedAccount.ACCOUNT_SPILL) if has_spilled else ()
        accounts = self._accounts.read(raw_accounts, spilled)
        losses = zip(_LOSS_NAMES, state.lost[:], earlier.lost[:], strict=True)
        lost = {name: so_far - before for name, so_far, before in losses if so_far != before}
        if self._tokens:
            lost |= self._tokens.take_losses()
        self._notes += self._watcher.take_notes(is_last=is_last)

        start_ns, self._start_ns, self._state_so_far = self._start_ns, end_ns, state
        window = Window(
            start_ns,
            end_ns,
            accounts,
            background,
            spans,
            lost=lost,
            busy_ns_by_cpu=busy_ns_by_cpu,
        )
        if self._threads:
            window = window._replace(
                opened_id=self._focus.process_id, threads=self._threads.news(window)
            )
        window = self._zones.complete(window, state, is_last=is_last)
        if self._ledger.has_many_users:  # else the limit on names bounds the report
            self._phase_names.make_room()
            self._zones.paths.make_room()
        notes = tuple(self._notes.popleft() for _ in range(len(self._notes)))
        return self._cgroups.complete(window._replace(notes=notes))

    def complete(self, window: Window, next_end_ns: int, *, ends_interval: bool) -> Window:
        window = self._traffic.complete(window, next_end_ns)
        if self._stacks and not window.warm_up:
            return self._stacks.complete(window, self.fileno(), ends_interval=ends_interval)
        return window

    def close(self) -> None:
        self._cleanup.close()
