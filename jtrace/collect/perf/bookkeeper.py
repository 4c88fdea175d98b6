"""A round of readings: what the programs have said, and what the kernel says of them."""

import time
from collections import Counter, deque
from typing import TYPE_CHECKING

from jtrace.collect.names import Note
from jtrace.collect.perf.amounts import beyond, plus
from jtrace.collect.perf.followed import Books, Followed
from jtrace.collect.perf.phases import Label, PhaseLog
from jtrace.collect.perf.polls import Detail, Poll, poll
from jtrace.collect.perf.population import Population
from jtrace.collect.perf.reaping import Reaped, Reaping
from jtrace.collect.perf.unheard import (
    SANDBOX_NOTE,
    SESSION_CHILDREN_NOTE,
    UNREACHED_NOTE,
    lacks_library,
)
from jtrace.collect.perf.zones import ZoneLog
from jtrace.kernel import task_usage
from jtrace.kernel.processes import thread_ids
from jtrace.kernel.task_usage import CPU, FAULTS, NOTHING
from jtrace.model.text import decode_task_name
from jtrace.model.window import START_PHASE
from jtrace.target.channel import REAPED_USAGE, Event, Kind
from jtrace.target.protocol import Target

if TYPE_CHECKING:
    from jtrace.collect.perf.netlink import KernelNews

_MAX_OPENED_THREADS = 1024
# The last words of the gone may tell of further children, which are gone too.
_MAX_FOLLOW_UPS = 8
# A process that uses this much after its last word was not ending yet.
_AFTER_LAST_WORD_NS = 2_000_000


class Bookkeeper:
    def __init__(
        self, target: Target, detail: Detail, initial_phase: str, note: Note, lost: Counter[str]
    ) -> None:
        self._channel = target.channel
        self._is_launched = target.scope.kind == "launched"
        self._detail = detail
        self._note = note
        self._launcher_peak_bytes = 0
        self._has_begun = False
        self._polls: dict[Followed, Poll] = {}
        self._merged_stays: list[tuple[Followed, Label, int, int]] = []
        self.books = Books()
        self.population = Population(self.books, target.scope, initial_phase)
        self.phases = PhaseLog(note, lost, keeps_occurrences=target.scope.kind != "all")
        self.zones = ZoneLog(note, lost)
        self.follows_zones = True
        self.kernel_news: KernelNews | None = None
        self.tokens: deque[tuple[int, bytes]] = deque()
        self.polling_cost_ns = 0
        if target.scope.kind == "cgroup":
            # Most ends are outsiders', and the cgroup's own count makes up for the rest.
            note, lost = lambda _: None, Counter()
        self._reaping = Reaping(
            self.population.stand_in, note, lost, hears_of_forks=self._channel is not None
        )

    def take_census(self) -> None:
        """What was used before now is not the trace's."""
        self.population.discover(is_thorough=True)
        self.books.polled_ns = time.monotonic_ns()
        self._poll_those_that_ran()
        for process, found in self._polls.items():
            process.own = found.own
            self._reaping.start_from(process, found.reaped)
            if not self._is_launched:
                self.zones.may_have_missed_begins.add(process)
            self._launcher_peak_bytes = found.peak_rss_bytes
            process.peak_rss_bytes = 0 if self._is_launched else found.peak_rss_bytes
        self._apply_polls()

    def read(self, *, is_thorough: bool = False, is_last: bool = False) -> None:
        """The order matters: a child that a total includes must be known to be gone."""
        population, reaping = self.population, self._reaping
        self._hear()
        began_ns, began_cpu_ns = time.monotonic_ns(), time.thread_time_ns()
        if self.kernel_news:
            self.kernel_news.apply_to(population)
        population.discover(is_thorough=is_thorough)
        self._poll_those_that_ran()
        self.polling_cost_ns = time.thread_time_ns() - began_cpu_ns
        until_ns = time.monotonic_ns()
        self._hear()
        self._apply_polls()

        if reaping.unsettled or population.gone:
            population.look_for(population)
        for _ in range(_MAX_FOLLOW_UPS):
            gone_count = len(population.gone)
            self._read_ancestors_of_the_gone()
            self._hear(is_last=is_last)
            population.look_for(population.wards_of_the_gone())
            if len(population.gone) == gone_count:
                break
        if self.kernel_news and population.gone:
            self.kernel_news.apply_to(population)
        for process in population.gone:
            self._end(process, process.read_ns if process.is_final else until_ns)
        reaping.settle(population.gone, until_ns)
        population.retire_the_gone(until_ns)
        self.phases.forget_before(self.books.polled_ns)
        self.books.polled_ns = began_ns

    def book_merged_stays(self, start_ns: int, end_ns: int) -> None:
        """Of those that lie in this window: the readings may have run ahead of it."""
        for process, label, begin_ns, until_ns in self._merged_stays:
            if (wall_ns := min(until_ns, end_ns) - max(begin_ns, start_ns)) > 0:
                process.piece(label).merged_wall_ns += wall_ns
        self._merged_stays = [stay for stay in self._merged_stays if stay[-1] > end_ns]

    def _poll_those_that_ran(self) -> None:
        population, zones = self.population, self.zones
        for process, cpu_ns in population.clocks_ns(population):
            # A command's exit must be seen at once, and its clock moves only after it.
            is_awaited = process is population.root and not process.has_exited
            if cpu_ns == process.clock_ns and not is_awaited:
                continue
            pid, threads = process.pid or 0, zones.busy_threads(process)
            if process is zones.opened:
                threads = {*threads, *thread_ids(pid)[:_MAX_OPENED_THREADS]}
            if not (found := poll(pid, cpu_ns, self._detail, threads)):
                continue
            if process.start_ticks not in (None, found.stat.start_ticks):
                population.gone.add(process)  # and its PID is another's by now
                continue
            process.clock_ns, self._polls[process] = cpu_ns, found

    def _read_ancestors_of_the_gone(self) -> None:
        ancestors: set[Followed] = set()
        for process in self.population.gone:
            ancestor = process.parent
            while ancestor and ancestor not in ancestors:
                ancestors.add(ancestor)
                ancestor = ancestor.parent
        for ancestor in ancestors - self.population.gone:
            if stat := task_usage.read_stat(f"/proc/{ancestor.pid}"):
                self._reaping.add(ancestor, Reaped(time.monotonic_ns(), stat.reaped))
            else:
                self.population.look_for([ancestor])

    def _apply_polls(self) -> None:
        while self._polls:
            self._apply(*self._polls.popitem())

    def _apply(self, process: Followed, found: Poll) -> None:
        time_ns, stat = found.time_ns, found.stat
        is_launcher = self._is_launched and process is self.population.root
        growth_ns = found.own[CPU] - process.own[CPU]
        if process.start_ticks is not None and time_ns > process.seen_ns:
            process.busy_cpus = max(0, growth_ns) / (time_ns - process.seen_ns)
        process.is_final &= growth_ns < _AFTER_LAST_WORD_NS
        process.name, process.start_ticks = decode_task_name(stat.name), stat.start_ticks
        process.threads, process.last_cpu = max(1, stat.threads), stat.last_cpu
        if not stat.has_exited or process.read_ns == 0:  # cgroup v1 shows the dead at its root
            process.cgroup = found.cgroup
        for number, used in found.threads.items():
            if used is None:
                self.zones.end_thread(process, number, None)
            else:
                self.zones.read_thread(process, number, used, time_ns)
        self.population.note_parent(process, stat.parent_pid)
        self._note_if_unheard(process, found)
        is_jtrace = is_launcher and not stat.has_executed
        memory = (0, 0) if is_jtrace else (stat.rss_bytes, found.peak_rss_bytes)
        process.book(time_ns, found.own, *memory)
        self._reaping.add(process, Reaped(time_ns, found.reaped))
        if stat.has_exited and (not is_launcher or self._book_the_exit(process, found)):
            process.is_final = True
            self._end(process, time_ns)

    def _note_if_unheard(self, process: Followed, found: Poll) -> None:
        """A program that the preloaded library is not at work in cannot say so itself."""
        if not self._channel or not found.stat.has_executed or process.is_accounted_for:
            return
        if found.seccomp_filters > self._channel.seccomp_filters:
            self._note(SANDBOX_NOTE)
        elif not self._is_launched and process is not self.population.root:
            self._note(SESSION_CHILDREN_NOTE)
        elif self._is_launched and lacks_library(process.pid or 0):
            self._note(UNREACHED_NOTE)
            process.is_accounted_for = True

    def _book_the_exit(self, command: Followed, found: Poll) -> bool:
        if not (final := task_usage.final_usage(command.pid or 0)):
            return False
        whole, peak_bytes = final
        # The kernel counts the copy of jtrace that became the command.
        if peak_bytes <= max(1.1 * self._launcher_peak_bytes, command.peak_rss_bytes):
            peak_bytes = 0
        known = self._reaping.last_exact(command)
        if found.reaped[FAULTS] == known[FAULTS]:  # it has waited for no child since
            is_own_peak = peak_bytes > self._reaping.peak_rss_bytes(command)
            command.book(found.time_ns, beyond(whole, known), peak_bytes=peak_bytes * is_own_peak)
        else:
            reaped = Reaped(found.time_ns, beyond(whole, command.own), peak_bytes, is_exact=True)
            self._reaping.add(command, reaped)
        return True

    def _end(self, process: Followed, time_ns: int) -> None:
        if process.has_exited:
            return
        if any(process.unread):
            process.book(process.seen_ns, plus(process.own, process.unread))
        process.has_exited = process.timeline.has_ended = True
        self.zones.end_process(process, time_ns)
        self.phases.end(process.id, time_ns)
        if process.name is not None:
            process.add(process.timeline.at(time_ns), NOTHING)

    def _hear(self, *, is_last: bool = False) -> None:
        while self.tokens and (root := self.population.root):
            time_ns, name = self.tokens.popleft()
            self._begin_phase(root, self.phases.name(name), time_ns, marks=1)
        known, zone_kinds = self.population.get, range(Kind.ZONE_BEGIN, Kind.NOTICE + 1)
        for event in self._channel.events(is_last=is_last) if self._channel else ():
            is_zone = event.kind in zone_kinds
            if not (process := (is_zone and known(event.pid)) or self._speaker(event)):
                continue
            if process in self._polls and self._polls[process].time_ns < event.time_ns:
                self._apply(process, self._polls.pop(process))
            if not is_zone:
                self._hear_of_process(process, event)
            elif self.follows_zones:
                self.zones.act(process, event)

    def _speaker(self, event: Event) -> Followed | None:
        population = self.population
        process = population.get(event.pid)
        if process and not (event.kind == Kind.FORKED and process.has_forked):
            return process
        if population.was_retired_after(event.pid, event.time_ns):
            return None
        return population.add_speaker(event.pid, event.parent_pid)

    def _hear_of_process(self, process: Followed, event: Event) -> None:
        kind, time_ns = event.kind, event.time_ns
        if kind == Kind.EXECUTED:
            self.zones.end_process(process, time_ns)
            process.peak_rss_bytes = 0
        elif kind == Kind.FORKED:
            process.has_forked = True
            self.zones.may_have_missed_begins.add(process)
        process.is_accounted_for = True
        process.is_final |= kind == Kind.EXITING
        process.book(time_ns, event.usage, event.token, event.size_bytes)
        if len(event.detail) == REAPED_USAGE.size:
            *reaped, peak_bytes = REAPED_USAGE.unpack(event.detail)
            if kind in (Kind.READING, Kind.PHASE_FOUND) and not self._has_begun:
                self._reaping.start_from(process, tuple(reaped), peak_bytes)  # /proc's was rounded
            self._reaping.add(process, Reaped(time_ns, tuple(reaped), peak_bytes, True))
        if kind in (Kind.PHASE, Kind.PHASE_FOUND):
            self._begin_phase(process, self.phases.name(event.name), time_ns, kind == Kind.PHASE)
        elif kind == Kind.PHASE_RESET:
            self._begin_phase(process, None, time_ns, marks=1)
        elif kind == Kind.READING and not self._has_begun:
            self._begin_phase(process, START_PHASE, time_ns, marks=0)
        elif event.name is not None and (process.name is None or time_ns >= process.read_ns):
            process.name = decode_task_name(event.name)

    def _begin_phase(self, process: Followed, phase: str | None, time_ns: int, marks: int) -> None:
        self._has_begun = True
        edge = self.phases.begin(process.id, process.timeline, phase, time_ns)
        process.piece(edge.label).marks += marks
        if edge.merged:
            self._merged_stays.append((process, *edge.merged))
        if process.has_exited:  # a token that was read late
            self.phases.end(process.id, time_ns + 1)
