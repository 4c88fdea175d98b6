"""The sampling process: it empties the kernel's counts, names them, and answers the tracer."""

import errno
import os
import resource
import select
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress
from multiprocessing.connection import Connection

from jtrace.collect.bpf.ledger import refused
from jtrace.collect.stacks.archive import Archive
from jtrace.collect.stacks.messages import Batch, Order, Request, Source
from jtrace.collect.stacks.namer import Frames, LateFrame, Namer
from jtrace.collect.stacks.sampler import Sampler
from jtrace.errors import JtraceError
from jtrace.kernel.code_log import CodeLog
from jtrace.kernel.libbpf import DEBUG_VARIABLE
from jtrace.kernel.time_namespaces import kernel_monotonic_ns
from jtrace.model.stacks import LOST, Frame
from jtrace.model.text import decode_task_name
from jtrace.symbols.address_spaces import AddressSpaces
from jtrace.symbols.kernel_symbols import KernelSymbols
from jtrace.symbols.modules import Modules

MAX_LATE_STACKS = 100_000
_ROUND_S = 0.25
_SAVE_LOG_S = 0.1
# After a look at new code, the next waits this long, so that a storm of execs stays cheap.
_REST_S = 0.005
# So that on a slow machine, most of the time still goes to the reading of symbols.
_RESTS_PER_LOOK = 8
# A task is still sampled for a moment after its exit is logged.
_AFTERLIFE_NS = 200_000_000
# Each system call waits this long for a thread that is reading symbols.
_SWITCH_S = 0.0002
_MAX_MEMORY_BYTES = 8 * 2**30

_Sums = dict[tuple[Source, Frames], list[int]]


def _add(sums: _Sums, key: tuple[Source, Frames], samples: int, events: int) -> None:
    amounts = sums.setdefault(key, [0, 0])
    amounts[0] += samples
    amounts[1] += events


class _Service:
    def __init__(self, order: Order) -> None:
        self._notes: list[str] = []
        folder = order.options.archive
        archive = Archive(folder, order.file_owner, self._notes.append) if folder else None
        self._log = CodeLog()
        self._spaces = AddressSpaces(self._log.take)
        self._reader = futures.ThreadPoolExecutor(1)
        self._namer = Namer(
            self._spaces,
            Modules(archive.keep if archive else None, self._while_holding_files),
            KernelSymbols(run_slow=self._while_holding_files),
        )
        self.sampler = Sampler(order)
        self._by_window: dict[int, _Sums] = {}
        self._late: dict[int, _Sums] = {}
        self._lost_so_far: Counter[str] = Counter()
        self._stackless_samples = 0
        try:
            self._open_on(order.cpus)
        except OSError as error:
            raise refused("attach", error) from error
        threading.Thread(target=self._save_log, daemon=True).start()

    def _open_on(self, cpus: Iterable[int]) -> None:
        for cpu in cpus:
            try:
                self._log.open_on(cpu)
                self.sampler.open_on(cpu)
            except OSError as error:
                if error.errno != errno.ENODEV:  # else it has just gone offline
                    raise

    def _save_log(self) -> None:
        """For the times when the main thread has many stacks to name."""
        while True:
            time.sleep(_SAVE_LOG_S)
            self._log.save()

    def hold_files(self) -> None:
        stacks = list(self.sampler.new_stacks())
        self._spaces.catch_up()
        for stack in stacks:
            if stack.user:
                self._namer.hold_files(stack.head)

    def _while_holding_files(self, read_symbols: Callable[[], None]) -> None:
        """A whole container can come and go while one large file is read."""
        reading, cost_s = self._reader.submit(read_symbols), 0.0
        while futures.wait([reading], _REST_S + _RESTS_PER_LOOK * cost_s).not_done:
            began_s = time.thread_time()
            self.hold_files()
            cost_s = time.thread_time() - began_s
        reading.result()

    def name_samples(self) -> None:
        unmapped = self._spaces.find_unmapped()  # first, so that their last samples are in the turn
        turned_ns = kernel_monotonic_ns()
        self.sampler.turn()
        self.hold_files()
        self._namer.begin_round()
        for count, stack in self.sampler.drain():
            name = decode_task_name(stack.head.name if stack else b"")
            when = count.phase, count.event, count.window_start_ns
            source = Source(count.process_id, count.pid, name, *when)
            key = source, self._namer.frames(stack) if stack else (LOST,)
            sums = self._by_window.setdefault(count.window_start_ns, {})
            _add(sums, key, count.samples, count.events)
            self._stackless_samples += 0 if stack else count.samples
        for region in unmapped:
            region.release_file()
        self._spaces.forget_ended_before(turned_ns - _AFTERLIFE_NS)

    def _make_room_for_late(self) -> bool:
        """Names are worth more than times. Returns whether there is room."""
        if sum(map(len, self._late.values())) <= MAX_LATE_STACKS:
            return True
        for pid, stacks in self._late.items():
            merged = self._late[pid] = {}
            for (source, frames), amounts in stacks.items():
                _add(merged, (source._replace(window_start_ns=None), frames), *amounts)
        return sum(map(len, self._late.values())) <= MAX_LATE_STACKS * 3 // 4

    def _release_late(self, ready: _Sums, *, is_last: bool) -> None:
        must = is_last or not self._make_room_for_late()
        for pid in [pid for pid in self._late if must or not os.path.exists(f"/proc/{pid}")]:
            stacks = self._late.pop(pid)
            late = {f for _, frames in stacks for f in frames if isinstance(f, LateFrame)}
            for perf_map in {frame.perf_map for frame in late}:
                perf_map.refresh()
            names: dict[Frame | LateFrame, Frame] = {frame: frame.frame() for frame in late}
            for (source, frames), amounts in stacks.items():
                _add(ready, (source, tuple(names.get(f, f) for f in frames)), *amounts)

    def answer(self, request: Request) -> Batch:
        self._open_on(request.new_cpus)
        self.name_samples()
        ready: _Sums = {}
        for start_ns in sorted(ns for ns in self._by_window if ns < request.end_ns):
            sums = self._by_window.pop(start_ns)
            for key, amounts in sums.items() if start_ns >= request.begin_ns else ():
                # Its other stacks wait too, or all of its time would be spread over those.
                is_late = key[0].pid in self._late or LateFrame in map(type, key[1])
                _add(self._late.setdefault(key[0].pid, {}) if is_late else ready, key, *amounts)
        self._release_late(ready, is_last=request.is_last)
        lost = Counter(
            stack_samples=self._stackless_samples + self.sampler.dropped_samples(),
            stack_mappings=self._spaces.overflows,
        )
        news, self._lost_so_far = lost - self._lost_so_far, lost
        notes, self._notes[:] = self._notes.copy(), []
        stacks = [
            (source, tuple(f for f in frames if isinstance(f, Frame)), samples, events)
            for (source, frames), (samples, events) in ready.items()
        ]
        return Batch(stacks, dict(news), notes, bool(self._late))


def _limit_self() -> None:
    sys.setswitchinterval(_SWITCH_S)
    with suppress(OSError):  # it should not push the traced program aside when it wakes
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with suppress(OSError, ValueError):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # when memory runs out, this goes before the traced program
    with suppress(OSError, ValueError):  # other users choose how many symbols there are
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))


def _end_with_tracer(tracer: Connection) -> None:
    """Whatever the other thread is stuck in."""
    poller = select.poll()
    poller.register(tracer, select.POLLRDHUP)
    poller.poll()
    os._exit(0)


def _answer_requests(service: _Service, tracer: Connection) -> None:
    poller = select.epoll()
    poller.register(tracer, select.EPOLLIN)
    # By edge, since the ring is seldom empty: only a stack in new code should wake this.
    poller.register(service.sampler, select.EPOLLIN | select.EPOLLET)
    round_at = time.monotonic() + _ROUND_S
    while True:
        ready = dict(poller.poll(max(0, round_at - time.monotonic())))
        if tracer.fileno() in ready:
            tracer.send(service.answer(tracer.recv()))
        elif time.monotonic() >= round_at:
            service.name_samples()
        else:
            service.hold_files()
            time.sleep(_REST_S)
            continue
        round_at = time.monotonic() + _ROUND_S


def serve(socket_fd: int) -> None:
    """Sends None once it samples, then a Batch for each Request. After a failure, it sends that."""
    tracer = Connection(socket_fd)
    threading.Thread(target=_end_with_tracer, args=(tracer,), daemon=True).start()
    _limit_self()
    try:
        service = _Service(tracer.recv())
        tracer.send(None)
        _answer_requests(service, tracer)
    except (EOFError, ConnectionError):
        return
    except JtraceError as error:
        tracer.send(error)
    except Exception as error:
        if os.environ.get(DEBUG_VARIABLE):
            raise
        tracer.send(JtraceError(f"sampling failed ({error!r})", "set JTRACE_DEBUG=1 to see where"))
