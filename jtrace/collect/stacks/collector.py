"""The tracer's side of sampling. It waits for symbols only when there is nothing else to do."""

import os
import select
import subprocess
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from multiprocessing import Pipe

from jtrace.collect import apart
from jtrace.collect.bpf.cpus import Cpus
from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.names import PhaseNames
from jtrace.collect.stacks.events import CLOCKS, choose_sampled_events
from jtrace.collect.stacks.messages import SHARED_MAPS, Batch, Order, Request
from jtrace.errors import JtraceError
from jtrace.kernel.libbpf import DEBUG_VARIABLE
from jtrace.kernel.signals import start_without_signals
from jtrace.model.settings import Sampling, Setup, StackOptions
from jtrace.model.window import Sample, Window
from jtrace.target.user import User

_START_WAIT_S = 60
_LAST_WAIT_S = 30
# So that an interval's report has its own samples.
_INTERVAL_WAIT_S = 0.05
_EXIT_WAIT_S = 2
_WAKES_IDLE_CPUS = (
    "Sampling on the CPU clock wakes idle CPUs, which raises idle power. A lower --frequency "
    "disturbs less."
)
_ENDED = JtraceError("the sampling process ended", "set JTRACE_DEBUG=1 to see why")


def _command(socket_fd: int) -> list[str]:
    return apart.command("jtrace.collect.stacks.service", [socket_fd], apart.package_folders())


class StackCollector:
    """Live once constructed."""

    def __init__(
        self,
        options: StackOptions,
        ledger: Ledger,
        cpus: Cpus,
        phases: PhaseNames,
        user: User | None,
    ) -> None:
        self._phases = phases
        self._cpus = cpus
        self._cpu_lives = cpus.lives
        online = frozenset(cpus.online)
        events, frequency_hz, self._notes = choose_sampled_events(options, online)
        options = options._replace(frequency_hz=frequency_hz)
        self._sampling = Sampling(options.frequency_hz, tuple(event.name for event in events))
        self._answers: deque[Batch | JtraceError | None] = deque()
        self._answered_fd = os.eventfd(0)
        self._awaited = 0
        self._begin_ns: int | None = None
        self._new_cpus: frozenset[int] = frozenset()
        self._has_failed = False
        self._some_are_held_back = False

        map_fds = {name: ledger.object.map(theirs).fd for name, theirs in SHARED_MAPS.items()}
        self._connection, far_end = Pipe()
        with far_end:
            self._process = subprocess.Popen(
                _command(far_end.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=None if os.environ.get(DEBUG_VARIABLE) else subprocess.DEVNULL,
                pass_fds=(far_end.fileno(), *map_fds.values()),
                cwd="/",
                start_new_session=True,  # out of reach of Ctrl-C
            )
        self._reader = threading.Thread(target=self._read, name="jtrace-stacks", daemon=True)
        start_without_signals(self._reader)
        self._send(Order(options, events, online, map_fds, None if options.use_root else user))
        self._wait(_START_WAIT_S)
        stuck = JtraceError("sampling took too long to start", "try again on a quieter machine")
        if isinstance(answer := self._answers.popleft() if self._answers else stuck, JtraceError):
            self.close()
            raise answer

    def describe(self, setup: Setup) -> Setup:
        wakes_idle_cpus = bool(setup.sensor) and any(e in CLOCKS for e in self._sampling.events)
        notes = (*setup.notes, *self._notes, *[_WAKES_IDLE_CPUS] * wakes_idle_cpus)
        return setup._replace(sampling=self._sampling, notes=notes)

    def _read(self) -> None:
        answer = None
        while not isinstance(answer, JtraceError):
            try:
                answer = self._connection.recv()
            except (EOFError, OSError):
                answer = _ENDED
            self._answers.append(answer)
            os.eventfd_write(self._answered_fd, 1)

    def _send(self, message: Order | Request) -> None:
        self._awaited += 1
        with suppress(OSError):  # the reader tells of that
            self._connection.send(message)

    def _wait(self, limit_s: float, *other_fds: int) -> None:
        """For all answers, unless another descriptor becomes readable."""
        deadline, poller = time.monotonic() + limit_s, select.poll()
        for fd in (self._answered_fd, *other_fds):
            poller.register(fd, select.POLLIN)
        while self._awaited > 0 and not (
            self._answers and isinstance(self._answers[-1], Exception)
        ):
            if self._answered_fd not in dict(
                poller.poll(1000 * max(0, deadline - time.monotonic()))
            ):
                return
            self._awaited -= os.eventfd_read(self._answered_fd)

    def complete(self, window: Window, news_fd: int, *, ends_interval: bool) -> Window:
        """For each window that counts. Adds the samples that are named before there is news."""
        is_last = window.is_last
        if self._has_failed:
            return window
        if self._begin_ns is None:
            self._begin_ns = window.start_ns
        self._new_cpus |= {cpu for cpu, _ in self._cpus.lives - self._cpu_lives}
        self._cpu_lives = self._cpus.lives
        self._wait(0)
        if asks := is_last or not self._awaited:
            self._send(Request(self._begin_ns, window.end_ns, self._new_cpus, is_last))
            self._new_cpus = frozenset()
        if is_last:
            self._wait(_LAST_WAIT_S)
        elif ends_interval:
            limit_s = min(_INTERVAL_WAIT_S, window.duration_ns / 2e9)
            self._wait(limit_s, news_fd)
        has_all_answers = asks and not self._awaited
        window = self._with_answers(window)
        window = window._replace(owes_samples=self._some_are_held_back or not has_all_answers)
        if is_last and self._awaited > 0 and not self._has_failed:
            note = f"The last samples are missing: naming them took over {_LAST_WAIT_S} s."
            return window._replace(notes=(*window.notes, note))
        return window

    def _with_answers(self, window: Window) -> Window:
        samples: list[Sample] = []
        lost, notes = Counter(window.lost), list(window.notes)
        for answer in (self._answers.popleft() for _ in range(len(self._answers))):
            if isinstance(answer, JtraceError):
                self._has_failed = True
                notes.append(f"Stacks show only the first part of the trace: {answer}.")
            elif answer:
                self._some_are_held_back = answer.holds_some_back
                lost.update(answer.lost)
                notes += answer.notes
                for (process_id, pid, name, phase, event, start_ns), *stack in answer.stacks:
                    late_ns = None if start_ns is None else window.start_ns - start_ns
                    names = name, self._phases.name(phase), self._sampling.events[event]
                    samples.append(Sample._make((process_id, pid or None, *names, *stack, late_ns)))
        return window._replace(samples=tuple(samples), lost=dict(lost), notes=tuple(notes))

    def close(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # stuck on a file system that does not answer
            self._process.wait(_EXIT_WAIT_S)
            self._reader.join()
            self._connection.close()
            os.close(self._answered_fd)
