"""Windows without BPF. A thread reads the target between them, as processes come and go."""

import os
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

from jtrace.collect.opened_threads import OpenedThreads
from jtrace.collect.perf.accounts import cpu_ns_by_place, take_accounts
from jtrace.collect.perf.bookkeeper import Bookkeeper
from jtrace.collect.perf.cgroup_rest import TargetCgroup
from jtrace.collect.perf.counters import TreeCounters
from jtrace.collect.perf.limits import detail_for, limit_notes, refuse_what_needs_bpf, require_proc
from jtrace.collect.perf.machine import Machine
from jtrace.collect.perf.netlink import KernelNews
from jtrace.collect.perf.unheard import unheard_notes
from jtrace.collect.perf.zones import TRAP
from jtrace.collect.unavailable import with_unavailable
from jtrace.kernel.processes import thread_ids
from jtrace.model.accounts import Accounts, Usage
from jtrace.model.focus import Focus
from jtrace.model.settings import Settings, Setup
from jtrace.model.window import Background, Window
from jtrace.target.channel import Unheard, marker_cost_ns
from jtrace.target.protocol import Target

_USUAL_GAP_NS = 20_000_000
_LONGEST_GAP_NS = 1_000_000_000
# Readings take at most a fiftieth of a core, or a tenth while phases change.
_USUAL_REST, _LEAST_REST = 50, 10
_LAST_TOKENS_WAIT_S = 2.0
_DROPPED_ZONES_NOTE = (
    "Zone markers came faster than they can be read without BPF, so zones were followed only for "
    "the first {:.1f} s. Mark longer spans, or run jtrace under sudo."
)
_ORPHANS_NOTE = "Here, a process that is orphaned between two readings is not followed."


class PerfCollector:
    """Live once constructed. Its first window holds what happened while it started."""

    def __init__(self, settings: Settings, target: Target, initial_phase: str) -> None:
        refuse_what_needs_bpf(settings)
        require_proc(target)
        self._target, scope = target, target.scope
        self._detail = detail_for(target)
        self._notes: dict[str, None] = {}
        self._lost: Counter[str] = Counter()
        self._lost_so_far: Counter[str] = Counter()
        self._keeper = Bookkeeper(target, self._detail, initial_phase, self._note, self._lost)
        self._keeper.follows_zones = self._has_zones = settings.zones is not False
        self._machine = Machine(settings.sysfs)
        self._cgroup = TargetCgroup(scope) if scope.kind == "cgroup" else None
        self._focus = Focus()
        self._opened_threads: OpenedThreads | None = None
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._failure: Exception | None = None
        with ExitStack() as cleanup:
            self._news_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
            cleanup.callback(os.close, self._news_fd)
            if not target.channel and scope.kind != "launched":
                self._keeper.kernel_news = news = KernelNews(follows_a_tree=bool(scope.pid))
                cleanup.callback(news.close)
                if scope.pid and not news.hears_forks:
                    self._note(_ORPHANS_NOTE)
            self._first_ns = self._start_ns = self._announced_ns = time.monotonic_ns()
            self._machine.read()
            self._keeper.take_census()
            pids = [process.pid or 0 for process in self._keeper.population] if scope.pid else []
            self._counters = TreeCounters(
                settings.events,
                [thread for pid in pids for thread in thread_ids(pid)],
                from_exec=scope.kind == "launched",
                has_switches=self._detail.switches,
            )
            cleanup.callback(self._counters.close)
            self._start_threads(cleanup)
            self._cleanup = cleanup.pop_all()

    def _start_threads(self, cleanup: ExitStack) -> None:
        if self._target.scope.pid:  # a whole machine is read only as a window ends
            reader = threading.Thread(target=self._keep_reading, name="jtrace-reader", daemon=True)
            reader.start()
            cleanup.callback(reader.join)
            cleanup.callback(self._wake)
            cleanup.callback(self._closing.set)
        if tokens := self._target.tokens:
            self._relay = threading.Thread(target=self._relay_tokens, daemon=True)
            self._relay.start()
            cleanup.callback(self._relay.join)
            cleanup.callback(tokens.stop_listening)

    def describe(self, setup: Setup, settings: Settings) -> Setup:
        counters = self._counters
        notes = limit_notes(self._target, counters.tree_wide_names, self._machine.is_uniform)
        setup = setup._replace(
            backend="perf",
            zones="always" if self._has_zones and self._target.channel else "never",
            counted_events=counters.names,
            tree_wide_events=counters.tree_wide_names,
            has_io=self._detail.storage_io,
            has_switches=self._detail.switches,
            notes=(*setup.notes, *notes),
        )
        return with_unavailable(setup, settings, counters.unavailable)

    def _note(self, note: str) -> None:
        self._notes[note] = None

    def _wake(self) -> None:
        if self._target.channel:
            self._target.channel.wake()

    def _read(self, *, is_thorough: bool = False, is_last: bool = False) -> None:
        keeper = self._keeper
        keeper.read(is_thorough=is_thorough, is_last=is_last)
        self._counters.share_among(keeper.books.uncounted_cpu_ns)
        keeper.books.uncounted_cpu_ns = {}

    def _read_between_windows(self) -> None:
        with self._lock:
            self._read()
            if self._keeper.phases.latest_edge_ns > self._announced_ns:
                self._announced_ns = self._keeper.phases.latest_edge_ns
                os.eventfd_write(self._news_fd, 1)

    def _keep_reading(self) -> None:
        channel, cost_ns = self._target.channel, 0
        try:
            while not self._closing.wait(min(_LEAST_REST * cost_ns, _USUAL_GAP_NS) / 1e9):
                gap_ns = min(max(_USUAL_GAP_NS, _USUAL_REST * cost_ns), _LONGEST_GAP_NS)
                if channel:
                    channel.wait(gap_ns)
                else:
                    self._closing.wait(gap_ns / 1e9)
                self._read_between_windows()
                cost_ns = self._keeper.polling_cost_ns
        except Exception as error:  # raised again in the loop
            self._failure = error

    def _relay_tokens(self) -> None:
        assert self._target.tokens
        for time_ns, name in self._target.tokens.tokens():
            self._keeper.tokens.append((time_ns, name.encode(errors="surrogateescape")))
            self._wake()

    def fileno(self) -> int:
        return self._news_fd

    def take_news(self) -> bool:
        with suppress(BlockingIOError):
            os.eventfd_read(self._news_fd)
        return self._keeper.phases.latest_edge_ns > self._start_ns

    def set_focus(self, focus: Focus) -> None:
        with self._lock:
            process = self._keeper.population.get(focus.pid)
            if focus.process_id != self._focus.process_id:
                is_there = process and process.id == focus.process_id
                self._keeper.zones.opened = process if is_there else None
                self._opened_threads = OpenedThreads(focus.pid) if is_there else None
            self._focus = focus

    def _finish_tokens(self, end_ns: int) -> None:
        if tokens := self._target.tokens:
            tokens.ask_for_last_tokens()
            self._relay.join(_LAST_TOKENS_WAIT_S)
            self._lost["tokens"] = tokens.dropped
            self._notes |= dict.fromkeys(tokens.notes(end_ns))

    def _take_losses(self, end_ns: int) -> Counter[str]:
        if channel := self._target.channel:
            if channel.dropped_zones and self._has_zones and not self._lost["zone_markers"]:
                self._read()
                self._note(_DROPPED_ZONES_NOTE.format((end_ns - self._first_ns) / 1e9))
                self._keeper.zones.end_all(None)
            self._lost["zone_markers"] = channel.dropped_zones * self._has_zones
            self._lost["markers"] = channel.dropped_others
            self._lost["sandboxed_markers"] = channel.unheard(Unheard.SANDBOXED_MARKERS)
            for note in unheard_notes(channel):
                self._note(note)
        earlier, self._lost_so_far = self._lost_so_far, self._lost.copy()
        return self._lost_so_far - earlier

    def collect(self, end_ns: int, *, is_last: bool = False) -> Window:
        if self._failure:
            raise self._failure
        if is_last:
            self._finish_tokens(end_ns)
        with self._lock:
            self._read(is_thorough=True, is_last=is_last)
            self._machine.read()
            if is_last:
                self._keeper.zones.end_all(end_ns)
            return self._window(end_ns, is_last=is_last)

    def _window(self, end_ns: int, *, is_last: bool) -> Window:
        keeper, machine, lost = self._keeper, self._machine, self._take_losses(end_ns)
        keeper.book_merged_stays(self._start_ns, end_ns)
        changed, keeper.books.changed = keeper.books.changed, {}
        accounts = list(take_accounts(changed, machine, self._counters))
        if self._cgroup:
            accounts = self._cgroup.select(accounts, machine.busiest_place)
        others_ns = machine.others_ns(cpu_ns_by_place(accounts))
        keeper.zones.forget_resting_threads()
        start_ns, self._start_ns = self._start_ns, end_ns
        notes, self._notes = self._notes, {}
        window = Window(
            start_ns,
            end_ns,
            Accounts.of(accounts),
            tuple(Background(Usage(cpu_ns), *place) for place, cpu_ns in others_ns),
            keeper.phases.take_spans(end_ns),
            lost=dict(lost),
            notes=tuple(notes),
            zone_spans=keeper.zones.take_groups(),
            zone_origins=keeper.zones.take_origins(),
            marker_costs_ns={TRAP: marker_cost_ns()} if is_last and keeper.zones.has_zones else {},
            busy_ns_by_cpu=machine.busy_ns_by_cpu,
        )
        if not self._opened_threads:
            return window
        threads = self._opened_threads.news(window)
        return window._replace(opened_id=self._focus.process_id, threads=threads)

    def complete(self, window: Window, next_end_ns: int, *, ends_interval: bool) -> Window:
        return window

    def close(self) -> None:
        self._cleanup.close()
