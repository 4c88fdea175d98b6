"""The maps into which probes count. jtrace_probe.h mirrors their layouts."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from jtrace.ebpf import records
from jtrace.kernel.bpf_syscall import Map, create_hash_map

MAX_NAMES = 16
MAX_SUMS = 32_768

_KEY = struct.Struct(f"{ctypes.sizeof(records.AccountKey)}sQ")
_SUM = struct.Struct(f"QQ{records.COMM_BYTES}s")


class Sum(NamedTuple):
    account_key: bytes
    column: int
    amount: int
    parent: int
    process_name: bytes


def _hash(name: str) -> int:
    value = 0xCBF29CE484222325
    for byte in name.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def _create(key_bytes: int, entries: int, cleanup: ExitStack) -> Map:
    sums = create_hash_map(key_bytes, _SUM.size, entries)
    cleanup.callback(os.close, sums.fd)
    return sums


class CountMaps:
    """There are two halves, which take turns as the ledger's do."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._halves = [_create(_KEY.size, MAX_SUMS, cleanup) for _ in range(2)]
        self._spills = _create(8, MAX_NAMES, cleanup)
        self._column_by_hash: dict[int, int] = {}
        self._spilled_so_far = [0] * MAX_NAMES

    @property
    def fds(self) -> dict[str, int]:
        first, second = self._halves
        return {"counts_0": first.fd, "counts_1": second.fd, "spills": self._spills.fd}

    def add_column(self, name: str) -> None:
        self._column_by_hash[_hash(name)] = len(self._column_by_hash)
        self._spills.update(_hash(name), bytes(_SUM.size))

    def drain(self, half: int) -> Iterator[Sum]:
        for keys, values in self._halves[half].batches(delete=True):
            for key, sums in zip(_KEY.iter_unpack(keys), _SUM.iter_unpack(values), strict=True):
                yield Sum(key[0], self._column_by_hash[key[1]], *sums)

    def take_spills(self) -> Iterator[tuple[int, int]]:
        """Each column that has met a full map since the last call, with the amount."""
        for counter, column in self._column_by_hash.items():
            total = _SUM.unpack(self._spills.lookup(counter))[0]
            if amount := (total - self._spilled_so_far[column]) % 2**64:
                self._spilled_so_far[column] = total
                yield column, amount
