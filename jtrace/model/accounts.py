"""Who used what in one window. The amounts are packed, as a busy machine has many rows."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

OTHER = "(other)"

AMOUNT_BYTES = 8
# The columns of a row. Each counted event adds three: its value, enabled time and running time.
COLUMNS = (
    "peak_rss_bytes",
    "marks",
    "merged_wall_ns",
    "cpu_ns",
    "page_faults",
    "context_switches",
    "read_bytes",
    "write_bytes",
    "ticked_user_ns",
    "ticked_system_ns",
    "beside_sibling_ns",
)
PEAK_RSS, MARKS, MERGED_WALL, CPU = range(4)
BESIDE_SIBLING = COLUMNS.index("beside_sibling_ns")
FIRST_COUNTER = len(COLUMNS)


class Process(NamedTuple):
    id: int
    """Unlike the PID, never reused."""
    pid: int | None
    name: str
    exited: bool
    parent_id: int = 0


OTHER_PROCESS = Process(0, None, OTHER, False)


class Usage(NamedTuple):
    cpu_ns: int = 0
    page_faults: int = 0
    context_switches: int = 0
    read_bytes: int = 0
    write_bytes: int = 0
    counters: tuple[int, ...] = ()
    """For each counted event in turn: its value, enabled time and running time, unscaled."""
    ticked_user_ns: int = 0
    ticked_system_ns: int = 0
    """The kernel samples these two at its tick, so they only tell how `cpu_ns` divides."""
    beside_sibling_ns: int = 0
    """The part of `cpu_ns` in which the core's other hardware thread was busy too."""

    @classmethod
    def of(cls, amounts: Sequence[int]) -> "Usage":
        """From the columns that begin with CPU time."""
        cpu_ns, faults, switches, read, written, user_ns, system_ns, beside_ns, *counters = amounts
        return cls(
            cpu_ns, faults, switches, read, written, tuple(counters), user_ns, system_ns, beside_ns
        )

    @property
    def amounts(self) -> tuple[int, ...]:
        return (*self[:5], *self[6:], *self.counters)


class Owner(NamedTuple):
    """An account without its amounts."""

    process: Process
    cgroup: str
    phase: str
    package: int = 0
    core_type: str = ""
    occurrence_ns: int = 0
    zone: tuple[str, ...] = ()
    thread: int = 0

    def with_amounts(self, amounts: Sequence[int]) -> "Account":
        return Account(
            self.process,
            self.cgroup,
            self.phase,
            Usage.of(amounts[CPU:]),
            self.package,
            self.core_type,
            self.occurrence_ns,
            amounts[PEAK_RSS],
            amounts[MARKS],
            amounts[MERGED_WALL],
            self.zone,
            self.thread,
        )


class Account(NamedTuple):
    """What one process of the target used, in one cgroup and phase, on one kind of CPU."""

    process: Process
    cgroup: str
    phase: str
    usage: Usage
    package: int = 0
    core_type: str = ""
    occurrence_ns: int = 0
    """When this occurrence of the phase began; 0 where occurrences are not kept apart."""
    peak_rss_bytes: int = 0
    marks: int = 0
    merged_wall_ns: int = 0
    """Time in the phase that came too fast to be sent as spans."""
    zone: tuple[str, ...] = ()
    """The path of the innermost open zone."""
    thread: int = 0
    """Its id, while a view has the process open."""

    @property
    def owner(self) -> Owner:
        return Owner._make((*self[:3], *self[4:7], self.zone, self.thread))

    @property
    def amounts(self) -> tuple[int, ...]:
        return (self.peak_rss_bytes, self.marks, self.merged_wall_ns, *self.usage.amounts)


class Accounts:
    """`packed` has a row of `width` unsigned 64-bit amounts for each owner."""

    __slots__ = ("_columns", "_zeros", "owners", "packed", "width")

    def __init__(
        self, owners: Sequence[Owner] = (), packed: bytes = b"", width: int = FIRST_COUNTER
    ) -> None:
        self.owners = owners
        self.packed = packed
        self.width = width
        self._columns: dict[int, list[int]] = {}
        self._zeros: dict[int, bool] = {}

    @classmethod
    def of(cls, accounts: Iterable[Account]) -> "Accounts":
        rows = [(account.owner, account.amounts) for account in accounts]
        width = max((len(amounts) for _, amounts in rows), default=FIRST_COUNTER)
        packed = b"".join(
            array("Q", a).tobytes().ljust(AMOUNT_BYTES * width, b"\0") for _, a in rows
        )
        return cls([owner for owner, _ in rows], packed, width)

    def column(self, index: int) -> list[int]:
        """The list is shared: do not change it."""
        if (column := self._columns.get(index)) is None:
            self._columns[index] = column = self._view(index).tolist()
        return column

    def _view(self, index: int) -> memoryview:
        if index >= self.width:
            return memoryview(bytes(AMOUNT_BYTES * len(self))).cast("Q")
        return memoryview(self.packed).cast("Q")[index :: self.width]

    def is_zero(self, index: int) -> bool:
        if index not in self._zeros:
            self._zeros[index] = self._view(index).tobytes() == bytes(AMOUNT_BYTES * len(self))
        return self._zeros[index]

    def are_equal(self, first: int, second: int) -> bool:
        return self._view(first) == self._view(second)

    def merged_walls_ns(self) -> list[tuple[str, int]]:
        """By phase, and nearly always empty."""
        if self.is_zero(MERGED_WALL):
            return []
        walls_ns = self.column(MERGED_WALL)
        return [(owner.phase, ns) for owner, ns in zip(self.owners, walls_ns, strict=True) if ns]

    def select(self, indexes: Sequence[int]) -> "Accounts":
        size = AMOUNT_BYTES * self.width
        packed = b"".join(self.packed[size * index : size * (index + 1)] for index in indexes)
        return Accounts([self.owners[index] for index in indexes], packed, self.width)

    def without_amounts(self) -> "Accounts":
        return Accounts(self.owners, bytes(len(self.packed)), self.width)

    def __len__(self) -> int:
        return len(self.owners)

    def __iter__(self) -> Iterator[Account]:
        amounts, width = memoryview(self.packed).cast("Q").tolist(), self.width
        for index, owner in enumerate(self.owners):
            yield owner.with_amounts(amounts[width * index : width * (index + 1)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Accounts) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"Accounts.of({list(self)})"
