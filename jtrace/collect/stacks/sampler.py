"""Loading the kernel's sampler, and emptying its counts."""

import ctypes
import os
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from jtrace.collect.bpf.ledger import compiled_programs, refused
from jtrace.collect.stacks.events import permitted_hz
from jtrace.collect.stacks.messages import Order
from jtrace.ebpf.stack_records import Round, StackHead
from jtrace.kernel import libbpf
from jtrace.kernel.bpf_syscall import link_perf_event
from jtrace.kernel.perf_events import open_sampler

MIN_ROOM, MAX_ROOM = 8192, 131_072
# There is room for this long, should every sample be a new stack while symbols are being read.
_ROOM_S = 4
_TYPICAL_STACK_BYTES = 256
_IN_FLIGHT_S = 0.0002
_KEY_AND_SUMS = struct.Struct("QQQQII"), struct.Struct("QQ")
_HEAD_BYTES = ctypes.sizeof(StackHead)


class RawStack(NamedTuple):
    head: StackHead
    kernel: bytes
    user: bytes
    """Both are 64-bit addresses, leaf first."""


class RawCount(NamedTuple):
    stack: int
    process_id: int
    phase: int
    window_start_ns: int
    pid: int
    event: int
    samples: int
    events: int


class Sampler:
    """It samples until its process ends."""

    def __init__(self, order: Order) -> None:
        self._order = order
        wanted = _ROOM_S * order.options.frequency_hz * len(order.events) * len(order.cpus)
        self._room = min(MAX_ROOM, max(MIN_ROOM, 1 << wanted.bit_length()))
        self._object = sampler = libbpf.BpfObject("jtrace_stacks", compiled_programs("stacks"))
        try:
            for name, fd in order.map_fds.items():
                sampler.share_map(name, fd)
            for name in ("samples_0", "samples_1"):
                sampler.set_max_entries(name, self._room * 5 // 4)
            sampler.set_max_entries("new_stacks", self._room * _TYPICAL_STACK_BYTES)
            sampler.load()
        except OSError as error:
            raise refused("load", error) from error
        self._halves = sampler.map("samples_0"), sampler.map("samples_1")
        self._rounds = sampler.map("rounds")
        self._ring = libbpf.RingBuffer(sampler.map("new_stacks"))
        self._links: dict[int, list[int]] = {}
        self._round = 0
        self._stacks: dict[int, dict[int, RawStack]] = {}
        self._rounds.update(0, bytes(Round(self._round, self._room)))

    def open_on(self, cpu: int) -> None:
        """Also after the CPU has been offline."""
        for link in self._links.pop(cpu, ()):
            os.close(link)
        links = self._links[cpu] = []
        for number, event in enumerate(self._order.events):
            if encoding := event.encoding_on(cpu):
                fd = open_sampler(encoding, cpu, permitted_hz(self._order.options.frequency_hz))
                try:
                    links.append(link_perf_event(self._object.program("on_sample").fd, fd, number))
                finally:
                    os.close(fd)

    def fileno(self) -> int:
        return self._ring.fileno()

    def new_stacks(self) -> Iterator[RawStack]:
        """`drain` gives them again, with their counts."""
        while records := self._ring.take():
            for record in records:
                head = StackHead.from_buffer_copy(record)
                user_at = _HEAD_BYTES + 8 * head.kernel_depth
                stack = RawStack(head, record[_HEAD_BYTES:user_at], record[user_at:])
                self._stacks.setdefault(head.round, {})[head.stack] = stack
                yield stack
            if len(records) < MIN_ROOM:
                return

    def turn(self) -> None:
        """Then come `new_stacks` and `drain`."""
        self._round += 1
        self._rounds.update(0, bytes(Round(self._round, self._room)))
        time.sleep(_IN_FLIGHT_S)

    def drain(self) -> Iterator[tuple[RawCount, RawStack | None]]:
        stacks = self._stacks.get(self._round - 1, {})
        self._stacks = {self._round: self._stacks.get(self._round, {})}
        for batch in list(self._halves[(self._round - 1) % 2].batches(delete=True)):
            keys, sums = map(struct.Struct.iter_unpack, _KEY_AND_SUMS, batch)
            for key, amounts in zip(keys, sums, strict=True):
                yield RawCount._make(key + amounts), stacks.get(key[0])

    def dropped_samples(self) -> int:
        """So far."""
        return int.from_bytes(self._object.map(".bss").lookup(0), "little")
