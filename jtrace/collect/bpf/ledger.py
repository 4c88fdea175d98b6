"""Loading the kernel programs, and emptying their accounts."""

import ctypes
import errno
import os
import struct
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from operator import add
from typing import Any, NamedTuple

from jtrace import ebpf
from jtrace.ebpf import records
from jtrace.errors import JtraceError, NoBpfError
from jtrace.kernel import libbpf
from jtrace.kernel.bpf_features import BpfFeatures
from jtrace.kernel.bpf_syscall import ATTACH_UPROBE_MULTI, run_program

_HOOKS = (
    "on_switch",
    "before_timer",
    "after_timer",
    "on_birth",
    "on_exec",
    "on_rename",
    "on_exit",
    "on_free",
    "on_cgroup_removed",
    "on_hotplug_step",
)
_MARKER_PROGRAMS = ("on_marker_sleepable", "on_marker_atomic", "before_marker")
_PACKED_KEY = struct.Struct(f"{ctypes.sizeof(records.AccountKey)}s")
_SUSPENDED_KEY = struct.Struct("QQ")
_SPAN_SUMS = struct.Struct("5Q")
_ZONE_MAPS = ("zone_paths", "zone_spans_0", "zone_spans_1", "suspended_zones", "spare_stacks")
_WRITER_WAIT_S = 1.0
# Twice what one user may take of each. A zone's path may also have an (other) below it.
_ENTRIES_FOR_MANY_USERS = {
    "phase_names": 2 * records.MAX_PHASE_NAMES,
    "timelines": 2 * records.MAX_TIMELINES,
    "zone_paths": 4 * records.MAX_ZONE_PATHS,
}
_NAME_MAPS = {
    records.SharedTable.TABLE_PHASE_NAMES: "phase_names",
    records.SharedTable.TABLE_ZONE_PATHS: "zone_paths",
}
_NAMES_WORTH_TAKING = 256

Fields = tuple[Any, ...]
RawAccount = tuple[bytes, bytes, int, int, int, bytes]
"""Its key, name, `named_ns`, `exited`, `parent` and amounts. Thousands come each second, so the
key and the amounts, which begin with `peak_rss_pages`, stay packed."""


class CpuWords(NamedTuple):
    """For each possible CPU."""

    busy_ns: list[int]
    lives: list[int]
    """A number that changes when the CPU goes offline."""


def _marker_programs(features: BpfFeatures, counters: int) -> tuple[str, ...]:
    """In the order of attaching. The kernel runs the last attached first."""
    if not features.sleepable_uprobes:
        return ("on_marker_atomic",)
    return ("on_marker_atomic", "before_marker") if counters else ("on_marker_sleepable",)


def compiled_programs(name: str) -> bytes:
    path = os.path.join(os.path.dirname(ebpf.__file__), f"{name}.bpf.o")
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError as error:
        raise JtraceError(f"{path} was never built", "install jtrace with pip") from error


def refused(action: str, error: OSError) -> NoBpfError:
    remedies = {
        errno.EPERM: "allow it in the seccomp, SELinux or AppArmor policy, or run jtrace as root",
        errno.EMFILE: "raise the limit on open files (ulimit -n)",
        errno.ENOMEM: "free some memory, or raise this cgroup's limit",
    }
    fallback = f"set {libbpf.DEBUG_VARIABLE}=1 to see the kernel's reason"
    return NoBpfError(
        f"the kernel would not {action} jtrace's programs ({error.strerror})",
        remedies.get(error.errno or 0, fallback),
    )


class Ledger:
    def __init__(
        self, config: records.Config, features: BpfFeatures, cleanup: ExitStack, *, has_zones: bool
    ) -> None:
        self.features = features
        self.has_many_users = bool(config.has_many_users)
        totals = records.FIRST_COUNTER + records.COUNTER_TOTALS * config.counters
        first_total = records.Account.totals.offset
        self.amounts_bytes = first_total - records.Account.peak_rss_pages.offset + 8 * totals
        self._account = struct.Struct(f"{records.COMM_BYTES}s3Q{self.amounts_bytes}s")
        self._totals = struct.Struct(f"{first_total}x{totals}Q")
        self._injecting = threading.Lock()
        self._closing_half = 0
        self._accounts_drained = [0, 0]
        self.opened_process, self.zones_for = 0, records.EVERY_PROCESS
        """Both take effect at the next flush."""

        self.object = libbpf.BpfObject("jtrace", compiled_programs("ledger"))
        cleanup.callback(self.object.close)
        self.marker_programs = _marker_programs(features, config.counters)
        self._configure(config)
        for name in () if has_zones else _ZONE_MAPS:
            self.object.set_max_entries(name, 1)
        self._possible_cpus = config.possible_cpus
        self._is_launched = config.target_kind == records.TargetKind.TARGET_LAUNCHED
        self._refusal: OSError | None = None
        self._loading = threading.Thread(target=self._load, name="jtrace-load")
        self._loading.start()
        cleanup.callback(self._loading.join)

    def _load(self) -> None:
        try:
            self.object.load()
        except OSError as error:
            self._refusal = error

    def wait_until_loaded(self) -> None:
        """Call before all else."""
        self._loading.join()
        if self._refusal:
            raise refused("load", self._refusal) from self._refusal
        self._halves = self.object.map("accounts_0"), self.object.map("accounts_1")
        self._span_halves = self.object.map("zone_spans_0"), self.object.map("zone_spans_1")
        self._suspended = self.object.map("suspended_zones")
        self._shared = self.object.map("shared_accounts", per_cpu=True)
        self._cpus = self.object.map("cpus", per_cpu=True)
        self._state = self.object.map(".bss")
        self._timelines = self.object.map("timelines")
        self._shares = self.object.map("shares")
        self._flush_fd = self.object.program("flush").fd

    def begin(self, cleanup: ExitStack) -> None:
        """Call just before the first flush, since all work from here on counts."""
        try:
            run_program(self.object.program("introduce_tracer").fd)
            for name in _HOOKS:
                cleanup.callback(self.object.program(name).attach().close)
            self.object.program("census").iterate()
        except OSError as error:
            raise refused("attach", error) from error
        if self._is_launched and not self.state().launcher_exec_id:
            raise NoBpfError(
                "the kernel would not let jtrace follow the command", "free some memory"
            )

    def _configure(self, config: records.Config) -> None:
        self.object.set_constants(bytes(config))
        for name in ("accounts_0", "accounts_1", "shared_accounts"):
            self.object.set_value_bytes(name, self._account.size)
        self.object.set_max_entries("core_clocks", config.possible_cpus)
        self.object.set_max_entries("perf_events", max(1, config.counters * config.possible_cpus))
        if self.has_many_users:
            for name, entries in _ENTRIES_FOR_MANY_USERS.items():
                self.object.set_max_entries(name, entries)
        else:
            self.object.program("list_names").skip()
        for name in _MARKER_PROGRAMS:
            if name not in self.marker_programs:
                self.object.program(name).skip()
            elif self.features.multi_uprobes:
                self.object.program(name).expect_attach_type(ATTACH_UPROBE_MULTI)

    def inject_phase(self, kind: records.Injection, process: int, phase: int, time_ns: int) -> None:
        request = records.PhaseRequest(kind, process, phase, time_ns)
        with self._injecting:  # the kernel has one stand-in
            run_program(self.object.program("on_injected_phase").fd, bytes(request))

    def start_counting(self, cpu: int, life: int) -> bool:
        """Drops what the CPU's counters have counted so far. False if it is offline."""
        try:
            run_program(self.object.program("start_counting").fd, struct.pack("Q", life), cpu)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return False
        return True

    def flush(
        self,
        cpu_classes: Mapping[int, int],
        siblings: Mapping[int, int],
        *,
        is_last: bool,
    ) -> set[int]:
        """Ends the window, at the state's new `window_start_ns`. Returns the online CPUs."""
        online = set()
        deadline = time.monotonic() + _WRITER_WAIT_S
        for cpu, cpu_class in cpu_classes.items():
            request = records.FlushRequest(
                self._closing_half,
                cpu_class,
                is_last,
                siblings.get(cpu, records.NO_SIBLING),
                self.opened_process,
                self.zones_for,
            )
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

    def drain(self) -> list[RawAccount]:
        """Empties the half that `flush` closed."""
        half, self._closing_half = self._closing_half, self._closing_half ^ 1
        accounts: list[RawAccount] = []
        # Even an empty map is slow to walk.
        if (opened := self.state().accounts_opened[half]) == self._accounts_drained[half]:
            return accounts
        self._accounts_drained[half] = opened
        for keys, values in self._halves[half].batches(delete=True):
            accounts += map(add, _PACKED_KEY.iter_unpack(keys), self._account.iter_unpack(values))
        return accounts

    def drain_spans(self, *, is_last: bool) -> Iterator[tuple[int, int, Fields]]:
        """Follows `drain`, for the same half. Gives each path and bucket, with its sums."""
        halves = [self._span_halves[self._closing_half ^ 1]]
        if is_last:
            self.object.program("end_open_zones").iterate()
            # It has the spans of threads that have just exited.
            halves.append(self._span_halves[self._closing_half])
        for keys, values in (batch for half in halves for batch in half.batches(delete=True)):
            for key, sums in zip(
                memoryview(keys).cast("Q"), _SPAN_SUMS.iter_unpack(values), strict=True
            ):
                yield key & ~records.BUCKET_MASK, key & records.BUCKET_MASK, sums

    def take_suspended_zones(
        self, processes: Collection[int] | None
    ) -> list[tuple[int, records.OpenZone]]:
        """Those of the given processes, or of all: each with its process."""
        taken = []
        for keys, values in list(self._suspended.batches(delete=False)):
            for index, (process, token) in enumerate(_SUSPENDED_KEY.iter_unpack(keys)):
                if processes is None or process in processes:
                    offset = index * ctypes.sizeof(records.OpenZone)
                    taken.append((process, records.OpenZone.from_buffer_copy(values, offset)))
                    with suppress(FileNotFoundError):
                        self._suspended.delete(bytes(records.SuspendedKey(process, token)))
        return taken

    def take_names(self, table: records.SharedTable) -> dict[int, bytes]:
        """Empties a table of names once it has begun to fill. Returns its records by id."""
        shares = records.Shares.from_buffer_copy(self._shares.lookup(table))
        taken: dict[int, bytes] = {}
        if shares.total < _NAMES_WORTH_TAKING:
            return taken
        for keys, values in self.object.map(_NAME_MAPS[table]).batches(delete=True):
            ids = memoryview(keys).cast("Q")
            size = len(values) // max(1, len(ids))
            taken |= {key: values[at * size : (at + 1) * size] for at, key in enumerate(ids)}
        self._shares.update(table, bytes(records.Shares()))
        return taken

    def ids_in_use(self) -> set[int]:
        """Each id of a phase or a zone that the kernel still holds, among other numbers."""
        words = set(memoryview(self.object.program("list_names").iterate()).cast("Q"))
        for table in (self._timelines, self._suspended):
            for _, values in table.batches(delete=False):
                words.update(memoryview(values).cast("Q"))
        return words

    def shared_totals(self, which: records.SharedAccount) -> list[Fields]:
        """Those of a cumulative account, for each possible CPU."""
        return list(self._totals.iter_unpack(self._shared.lookup(which)))

    def cpu_words(self) -> CpuWords:
        words = memoryview(self._cpus.lookup(0)).cast("Q")
        stride = len(words) // self._possible_cpus
        return CpuWords(words[::stride].tolist(), words[1::stride].tolist())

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
