"""One process: its running totals, and the growth in them that no window has taken yet."""

from jtrace.collect.perf.amounts import beyond, plus, shares
from jtrace.collect.perf.phases import Label, Timeline
from jtrace.kernel.task_usage import CPU, NOTHING, Amounts
from jtrace.model.accounts import Process
from jtrace.model.window import UNKNOWN

# A zone's path, and the thread if a view has the process open.
Part = tuple[tuple[str, ...], int]


class Piece:
    """What a process used in one cgroup and one occurrence of a phase."""

    __slots__ = ("amounts", "counts", "marks", "merged_wall_ns", "peak_rss_bytes")

    def __init__(self) -> None:
        self.amounts = NOTHING
        self.counts: tuple[int, ...] = ()
        self.marks = self.merged_wall_ns = self.peak_rss_bytes = 0


class Books:
    """What all the processes of a trace write to."""

    def __init__(self) -> None:
        self.changed: dict[Followed, None] = {}
        self.uncounted_cpu_ns: dict[Piece, int] = {}
        """The work that the next reading of the perf counters belongs to."""
        self.polled_ns = 0
        """Any process that has not been read since was found unchanged at this time."""
        self.last_id = 0


class Followed:
    def __init__(
        self, books: Books, pid: int | None, parent: "Followed | None", timeline: Timeline
    ) -> None:
        self._books = books
        books.last_id += 1
        self.id = books.last_id
        self.pid = pid
        self.parent = parent
        """Its nearest ancestor that is still followed."""
        self.parent_id = parent.id if parent else 0
        self.is_adrift: bool = parent.is_adrift if parent else False
        """Whether its line of descent leads to a process that was gone before it was seen."""
        self.children: set[Followed] = set()
        self.timeline = Timeline(timeline)
        self.name: str | None = None
        """None while nothing but its fork is known."""
        self.cgroup: str = parent.cgroup if parent else UNKNOWN
        self.start_ticks: int | None = None
        self.last_cpu: int | None = None
        self.threads = 1
        self.has_forked = False
        """Whether it has said so. A second time, the PID is another process's."""
        self.is_accounted_for = False
        """Whether the preloaded library has spoken for it, or a note says that it cannot."""
        self.has_exited = self.is_final = False
        """Whether it is over, and whether it was read as it ended."""
        self.clock_ns = -1
        self.own = NOTHING
        self.read_ns = 0
        self.busy_cpus: float | None = None
        self.peak_rss_bytes = 0
        self.pieces: dict[tuple[str, Label], Piece] = {}
        self.claims: dict[Part, Amounts] = {}
        """The shares of the pieces that belong to zones and threads."""
        self.unread = NOTHING
        """What its threads have claimed since the whole process was read."""

    @property
    def process(self) -> Process:
        return Process(self.id, self.pid, self.name or UNKNOWN, self.has_exited, self.parent_id)

    @property
    def seen_ns(self) -> int:
        return max(self.read_ns, self._books.polled_ns)

    def piece(self, label: Label) -> Piece:
        self._books.changed[self] = None
        if (piece := self.pieces.get((self.cgroup, label))) is None:
            piece = self.pieces[self.cgroup, label] = Piece()
        return piece

    def add(self, label: Label, amounts: Amounts, rss_bytes: int = 0) -> None:
        piece, uncounted = self.piece(label), self._books.uncounted_cpu_ns
        piece.amounts = plus(piece.amounts, amounts)
        piece.peak_rss_bytes = max(piece.peak_rss_bytes, rss_bytes)
        uncounted[piece] = uncounted.get(piece, 0) + amounts[CPU]

    def book(self, time_ns: int, own: Amounts, rss_bytes: int = 0, peak_bytes: int = 0) -> None:
        """Takes a reading. Where its phase has changed since the last, time divides the growth."""
        growth = beyond(own, self.own)
        if peak_bytes > self.peak_rss_bytes:
            rss_bytes = self.peak_rss_bytes = peak_bytes
        stays_ns = self.timeline.stays_ns(min(self.seen_ns, time_ns), time_ns)
        parts = shares(growth, list(stays_ns.values()))
        for label, amounts in zip(stays_ns, parts, strict=True):
            self.add(label, amounts, rss_bytes)
        self.own, self.unread = plus(self.own, growth), NOTHING
        self.read_ns = max(self.read_ns, time_ns)

    def claim(self, part: Part, amounts: Amounts, since_ns: int) -> None:
        self._books.changed[self] = None
        self.claims[part] = plus(self.claims.get(part, NOTHING), amounts)
        if since_ns >= self.read_ns:
            self.unread = plus(self.unread, amounts)
