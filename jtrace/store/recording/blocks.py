"""A window as one compressed block: a line of JSON, and then its accounts as planes of bytes.

A plane is one byte of one column, for every row. High bytes are alike, so planes compress well.
A name is spelled out where it first appears, and is numbered afterwards. Every so often the
numbering starts afresh, so that the blocks from there on need no earlier one.
"""

import functools
import zlib
from array import array
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

from jtrace.model.accounts import (
    AMOUNT_BYTES,
    COLUMNS,
    FIRST_COUNTER,
    OTHER,
    OTHER_PROCESS,
    Accounts,
    Owner,
)
from jtrace.model.window import CgroupName, Window
from jtrace.store.recording.layout import Header
from jtrace.store.recording.plain import from_json, from_plain, to_json, to_plain
from jtrace.store.recording.samples import (
    PackedSamples,
    SampleBook,
    SampleWriter,
    unpack_samples,
    up_to_new,
)

MAX_BLOCK_BYTES = 64 * 2**20
_MAX_ROWS = 100_000
# Names are spelled out again as soon as that costs no more than this many a window.
_NAMES_PER_WINDOW = 4
# A damaged block can take the rest of its numbering with it, so that lasts no longer than this
# time, nor than this share of the blocks so far.
_MAX_NUMBERING_NS = 30 * 10**9
_MAX_NUMBERING_SHARE = 0.2
# So that neither side's memory grows.
_MAX_NAMES = 100_000
# Blocks without `names_since` were numbered afresh only past this many owners, or stacks.
_LEAST_FORGOTTEN_OWNERS = 8192
_LEAST_FORGOTTEN_STACKS = 100_000
_UNNAMED_OWNER = Owner(OTHER_PROCESS, OTHER, OTHER)
_NUMBER_BYTES = 4
_OWNER_COLUMN = "owner"


class _Head(NamedTuple):
    window: Window
    """Without its accounts and its samples, and with only the cgroups' names that are new."""
    rows: int = 0
    columns: tuple[str, ...] = ()
    column_bytes: tuple[int, ...] = ()
    """How many planes each has, from the lowest byte up. Columns of zeros are left out."""
    new_owners: tuple[Owner, ...] = ()
    forgets_owners: bool = False
    """And the cgroups' names."""
    ends_interval: bool = False
    samples: PackedSamples = PackedSamples()
    names_since: int | None = None
    """The number of the block in which the numbering of its names began."""
    origin_ns: int | None = None
    """The start of the first window that counts."""
    header: Header | None = None
    """A spare copy, which a few blocks have."""


class Block(NamedTuple):
    """A block that has passed its checksum. Its rows' owners and its stacks are still numbers."""

    head: _Head
    planes: bytes


@functools.cache
def _column_names(events: tuple[str, ...]) -> tuple[str, ...]:
    parts = "value", "enabled_ns", "running_ns"
    return (*COLUMNS, *(f"{part}:{event}" for event in events for part in parts))


def decompress(block: bytes) -> bytes:
    """zlib's checksum shows any damage."""
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(block, MAX_BLOCK_BYTES)
    except (zlib.error, TypeError):
        raise ValueError("a block fails its checksum") from None
    if not inflater.eof:
        raise ValueError("a block is cut short, or too large")
    return data


def open_block(data: bytes) -> Block:
    """Raises ValueError if it is damaged."""
    line, _, planes = decompress(data).partition(b"\n")
    head = from_plain(_Head, from_json(line))
    if head.window.end_ns < head.window.start_ns:
        raise ValueError("its time runs backwards")
    return Block(head, planes)


def _planes(packed: bytes, offset: int, size: int, row_bytes: int) -> list[bytes]:
    planes = [packed[offset + index :: row_bytes] for index in range(size)]
    while planes and not planes[-1].strip(b"\0"):
        planes.pop()
    return planes


@functools.lru_cache(maxsize=256)
def _plane_places(
    events: tuple[str, ...], columns: tuple[str, ...], sizes: tuple[int, ...]
) -> list[int | None]:
    """Each plane's byte in a row; the complement for an owner's number, and None if unknown."""
    offsets = {name: AMOUNT_BYTES * index for index, name in enumerate(_column_names(events))}
    places: list[int | None] = []
    for name, size in zip(columns, sizes, strict=True):
        if not 0 < size <= (_NUMBER_BYTES if name == _OWNER_COLUMN else AMOUNT_BYTES):
            raise ValueError("a column has the wrong size")
        if name in offsets:
            places += range(offsets[name], offsets[name] + size)
        else:
            places += (~byte if name == _OWNER_COLUMN else None for byte in range(size))
    return places


class BlockWriter:
    """Turns a trace's windows into blocks, in their order."""

    def __init__(self, events: tuple[str, ...], header: Header | None = None) -> None:
        self._names = _column_names(events)
        self._header = header
        self.count = 0
        self._origin_ns: int | None = None
        self._start_numbering(0)

    def _start_numbering(self, time_ns: int) -> None:
        self._names_since, self._names_since_ns = self.count, time_ns
        self._numbers: dict[Owner, int] = {}
        self._cgroup_names: dict[str, CgroupName] = {}
        self._samples = SampleWriter()

    def _is_numbering_old(self, time_ns: int) -> bool:
        names, blocks = len(self._numbers) + len(self._samples), self.count - self._names_since
        return (
            names <= _NAMES_PER_WINDOW * blocks
            or blocks >= _MAX_NUMBERING_SHARE * self.count
            or time_ns - self._names_since_ns >= _MAX_NUMBERING_NS
            or names > _MAX_NAMES
        )

    def block(self, window: Window, *, ends_interval: bool) -> bytes:
        if forgets := self._is_numbering_old(window.start_ns):
            self._start_numbering(window.start_ns)
        if self._origin_ns is None and not window.warm_up:
            self._origin_ns = window.start_ns
        accounts, known = window.accounts, self._numbers
        told = self._cgroup_names
        new_names = {p: name for p, name in window.cgroup_names.items() if told.get(p) != name}
        told.update(new_names)
        new = [owner for owner in dict.fromkeys(accounts.owners) if owner not in known]
        known.update(zip(new, range(len(known), len(known) + len(new)), strict=True))
        numbers = array("I", map(known.__getitem__, accounts.owners)).tobytes()
        columns = {_OWNER_COLUMN: _planes(numbers, 0, _NUMBER_BYTES, _NUMBER_BYTES)}
        row_bytes = AMOUNT_BYTES * accounts.width
        for name, offset in zip(self._names, range(0, row_bytes, AMOUNT_BYTES), strict=False):
            columns[name] = _planes(accounts.packed, offset, AMOUNT_BYTES, row_bytes)
        columns = {name: planes for name, planes in columns.items() if planes}
        head = _Head(
            window._replace(accounts=Accounts(), samples=(), cgroup_names=new_names),
            len(accounts),
            tuple(columns),
            tuple(map(len, columns.values())),
            tuple(new),
            forgets,
            ends_interval,
            self._samples.pack(window.samples),
            self._names_since,
            self._origin_ns,
            self._header if self.count.bit_count() < 2 else None,  # in blocks 0, 1, 2, 4, 8...
        )
        self.count += 1
        planes = (plane for column in columns.values() for plane in column)
        return zlib.compress(b"".join([to_json(to_plain(head)), b"\n", *planes]))


class BlockReader:
    """Turns blocks into windows, in order. A shallow copy can carry on from the same point."""

    def __init__(self, events: tuple[str, ...]) -> None:
        self._events = events
        self._width = FIRST_COUNTER + 3 * len(events)
        self._names_since: int | None = None
        self._most_new_owners = self._most_new_stacks = 0
        self._owners: tuple[Owner | None, ...] = ()
        self._cgroup_names: Mapping[str, CgroupName] = {}
        self._book = SampleBook()

    def skip(self, blocks: int) -> None:
        """Says that this many blocks are lost. If they may have begun a numbering, it forgets."""
        if self._names_since is not None:
            return  # the next block will tell
        earlier = abs(blocks) - 1
        if len(self._owners) + earlier * self._most_new_owners > _LEAST_FORGOTTEN_OWNERS:
            self._owners = ()
        numbered = len(self._book.stacks) + len(self._book.sources)
        if numbered + earlier * self._most_new_stacks > _LEAST_FORGOTTEN_STACKS:
            self._book = SampleBook()

    def _rows(self, head: _Head, planes: bytes) -> tuple[list[int], bytes]:
        """The number of each row's owner, and the packed amounts."""
        rows, row_bytes = head.rows, AMOUNT_BYTES * self._width
        places = _plane_places(self._events, head.columns, head.column_bytes)
        if not 0 <= rows <= _MAX_ROWS or len(planes) != rows * len(places):
            raise ValueError("a block has the wrong size")
        numbers, packed = bytearray(_NUMBER_BYTES * rows), bytearray(row_bytes * rows)
        source = bytearray(planes)  # any other type would be converted for each plane
        for first, place in zip(count(0, rows), places, strict=False):
            if place is None:
                continue
            if place >= 0:
                packed[place::row_bytes] = source[first : first + rows]
            else:
                numbers[~place::_NUMBER_BYTES] = source[first : first + rows]
        return memoryview(numbers).cast("I").tolist(), bytes(packed)

    def _take_names(self, head: _Head, numbers: list[int]) -> None:
        new_owners = head.new_owners
        if head.forgets_owners:  # rows are summed faster while an owner stays the same object
            earlier = {owner: owner for owner in self._owners if owner}
            new_owners = tuple(earlier.get(owner, owner) for owner in new_owners)
        if head.names_since != self._names_since:
            self._names_since, self._book = head.names_since, SampleBook()
            self._owners, self._cgroup_names = (), {}
        if head.forgets_owners:
            self._owners, self._cgroup_names = (), {}
        self._owners = up_to_new(self._owners, len(new_owners), numbers) + new_owners
        self._most_new_owners = max(self._most_new_owners, len(new_owners))
        self._most_new_stacks = max(self._most_new_stacks, len(head.samples.new_callers))
        if head.window.cgroup_names:
            self._cgroup_names = {**self._cgroup_names, **head.window.cgroup_names}

    def window(self, block: Block) -> tuple[Window, bool]:
        """The window, and whether it has all its names. Raises ValueError if it makes no sense.

        A row whose owner was named in a lost block is (other)'s, and such a sample is left out.
        """
        head = block.head
        numbers, packed = self._rows(head, block.planes)
        self._take_names(head, numbers)
        samples, self._book = unpack_samples(head.samples, self._book)
        owners = list(map(self._owners.__getitem__, numbers))
        window = head.window._replace(
            accounts=Accounts([owner or _UNNAMED_OWNER for owner in owners], packed, self._width),
            samples=tuple(filter(None, samples)),
            cgroup_names=self._cgroup_names,
        )
        return window, all(owners) and all(samples)
