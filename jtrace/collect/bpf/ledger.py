"""Loading the kernel programs, and emptying their accounts."""

import ctypes
import errno
import os
import struct
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from jtrace import ebpf
from jtrace.ebpf import records
from jtrace.errors import JtraceError
from jtrace.kernel import libbpf
from jtrace.kernel.bpf_features import BpfFeatures
from jtrace.kernel.bpf_syscall import ATTACH_UPROBE_MULTI, run_program

_HOOKS = (
    "on_switch",
    "before_timer",
    "after_timer",
    "on_fork",
    "on_exec",
    "on_rename",
    "on_exit",
    "on_free",
    "on_cgroup_removed",
)
_MARKER_PROGRAMS = ("on_phase_sleepable", "on_phase", "touch_phase_name")
_KEY = struct.Struct("QQQQII")
_WRITER_WAIT_S = 1.0

Fields = tuple[Any, ...]


def _marker_programs(features: BpfFeatures, counters: int) -> tuple[str, ...]:
    """In the order of attaching. The kernel runs the last attached first."""
    if not features.sleepable_uprobes:
        return ("on_phase",)
    return ("on_phase", "touch_phase_name") if counters else ("on_phase_sleepable",)


def _compiled_programs() -> bytes:
    path = os.path.join(os.path.dirname(ebpf.__file__), "ledger.bpf.o")
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError as error:
        raise JtraceError(f"{path} was never built", "install jtrace with pip") from error


def _refused(action: str, error: OSError) -> JtraceError:
    remedies = {
        errno.EPERM: "run jtrace as root, under sudo",
        errno.EMFILE: "raise the limit on open files (ulimit -n)",
        errno.ENOMEM: "free some memory, or raise this cgroup's limit",
    }
    fallback = f"jtrace needs Linux 5.15 or later; set {libbpf.DEBUG_VARIABLE}=1 to see the reason"
    return JtraceError(
        f"the kernel would not {action} jtrace's programs ({error.strerror})",
        remedies.get(error.errno or 0, fallback),
    )


class Ledger:
    def __init__(self, config: records.Config, features: BpfFeatures, cleanup: ExitStack) -> None:
        self.features = features
        totals = records.FIRST_COUNTER + records.COUNTER_TOTALS * config.counters
        self._account = struct.Struct(f"{records.COMM_BYTES}s5Q{totals}Q")
        self._closing_half = 0

        self.object = libbpf.BpfObject("jtrace", _compiled_programs())
        cleanup.callback(self.object.close)
        wanted = _marker_programs(features, config.counters)
        self.marker_programs = [self.object.program(name) for name in wanted]
        self._configure(config, wanted)
        try:
            self.object.load()
        except OSError as error:
            raise _refused("load", error) from error

        self._halves = self.object.map("accounts_0"), self.object.map("accounts_1")
        self._shared = self.object.map("shared_accounts", per_cpu=True)
        self._state = self.object.map(".bss")
        self._timelines = self.object.map("timelines")
        self._flush_fd = self.object.program("flush").fd
        try:
            run_program(self.object.program("introduce_tracer").fd)
            for name in _HOOKS:
                cleanup.callback(self.object.program(name).attach().close)
            self.object.program("census").iterate()
        except OSError as error:
            raise _refused("attach", error) from error

    def _configure(self, config: records.Config, marker_programs: Collection[str]) -> None:
        self.object.set_constants(bytes(config))
        for name in ("accounts_0", "accounts_1", "shared_accounts"):
            self.object.set_value_bytes(name, self._account.size)
        self.object.set_max_entries("perf_events", max(1, config.counters * config.possible_cpus))
        for name in _MARKER_PROGRAMS:
            if name not in marker_programs:
                self.object.program(name).skip()
            elif self.features.multi_uprobes:
                self.object.program(name).expect_attach_type(ATTACH_UPROBE_MULTI)

    def flush(
        self, end_ns: int, cpu_classes: Mapping[int, int], reopened: Collection[int]
    ) -> set[int]:
        """Charges every running task, and turns to the other half. Returns the online CPUs."""
        online = set()
        deadline = time.monotonic() + _WRITER_WAIT_S
        for cpu, cpu_class in cpu_classes.items():
            request = records.FlushRequest(end_ns, self._closing_half, cpu_class, cpu in reopened)
            try:
                while (
                    run_program(self._flush_fd, bytes(request), cpu) and time.monotonic() < deadline
                ):
                    time.sleep(20e-6)  # a marker was interrupted while it held an account
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
            else:
                online.add(cpu)
        return online

    def drain(self) -> list[tuple[Fields, Fields]]:
        """Empties the half that `flush` closed: the fields of each key, and of its account."""
        half = self._halves[self._closing_half]
        self._closing_half ^= 1
        accounts: list[tuple[Fields, Fields]] = []
        for keys, values in half.batches(delete=True):
            accounts += zip(_KEY.iter_unpack(keys), self._account.iter_unpack(values), strict=True)
        return accounts

    def shared_account(self, which: records.SharedAccount) -> list[Fields]:
        """The fields of a cumulative account, for each possible CPU."""
        return list(self._account.iter_unpack(self._shared.lookup(which)))

    def state(self) -> records.LedgerState:
        return records.LedgerState.from_buffer_copy(self._state.lookup(0))

    def latest_edges(self) -> Iterator[tuple[int, records.Edge]]:
        """For each living process that has marked a phase: its id, and where that phase began."""
        for keys, values in self._timelines.batches(delete=False):
            for index, (process,) in enumerate(struct.iter_unpack("Q", keys)):
                offset = index * ctypes.sizeof(records.Timeline)
                timeline = records.Timeline.from_buffer_copy(values, offset)
                # The newest edges may be half written, by as many threads as are marking.
                for number in reversed(range(0 if timeline.ended else timeline.edge_count)[-16:]):
                    edge = timeline.edges[number % records.TIMELINE_EDGES]
                    if edge.is_whole(number):
                        yield process, edge
                        break
