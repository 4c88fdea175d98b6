"""Reading a recording, which is never changed, whatever state it is in."""

import copy
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeVar

from jtrace.errors import JtraceError
from jtrace.model.window import Window
from jtrace.store.recording.blocks import Block, BlockReader, decompress, open_block
from jtrace.store.recording.layout import APPLICATION_ID, SQLITE_MAGIC, VERSION, Ending, Header
from jtrace.store.recording.pages import Pages
from jtrace.store.recording.plain import from_json, from_plain

_VERSION_BYTES, _APPLICATION_BYTES = slice(60, 64), slice(68, 72)
_FILE_HEADER_BYTES = 100
_REMEDY = "give a file that `-o FILE.jtrace` wrote"
_UNNAMED = (
    "The damage also took the names of some processes or stacks. Their later work is in the "
    "totals, but is listed under (other), so the other rows may be too low."
)

_Fact = TypeVar("_Fact", Header, Ending)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JtraceError(
            f"cannot read {path!r} ({error.strerror})", "check the path and its permissions"
        ) from error


def _first_bytes(path: str) -> bytes:
    with _reading(path):
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with open(path, "rb") as file:
            return file.read(_FILE_HEADER_BYTES)


def is_database(path: str) -> bool:
    """Whether a file is a recording, may be a damaged one, or is named like one."""
    start = b"{" if path == "-" else _first_bytes(path)
    return (
        start.startswith((SQLITE_MAGIC, bytes(len(SQLITE_MAGIC))))
        or start[_APPLICATION_BYTES] == APPLICATION_ID.to_bytes(4)
        or (path.endswith(".jtrace") and start[:1] != b"{")
    )


def _is_foreign(start: bytes) -> bool:
    """Whether it is another program's database. With a byte of the mark left, it is ours."""
    pairs = zip(start[_APPLICATION_BYTES], APPLICATION_ID.to_bytes(4), strict=False)
    has_header = start.startswith(SQLITE_MAGIC) and len(start) == _FILE_HEADER_BYTES
    return has_header and not any(found == wanted for found, wanted in pairs)


def _is_newer(start: bytes, header: Header | None) -> bool:
    """Whether the file's version is above ours, and not merely by a flipped bit."""
    version = int.from_bytes(start[_VERSION_BYTES])
    is_flipped = header and header.version <= VERSION and (version ^ header.version).bit_count() < 2
    return start.startswith(SQLITE_MAGIC) and version > VERSION and not is_flipped


class _Stored(NamedTuple):
    """A block that is whole, with its place among the rows and the number of its row."""

    position: int
    number: int
    block: Block


class Place:
    """Where the next window is."""

    def __init__(self, blocks: BlockReader) -> None:
        self.blocks = blocks
        self.position = 0
        self.number = 0
        self.end_ns = 0
        self.has_ended = False
        self.after_gap: tuple[Window, bool] | None = None
        """A window that has been read, and waits behind the gap before it."""
        self.gaps: tuple[range, ...] = ()
        """The times that were missing so far."""

    def __copy__(self) -> "Place":
        twin = Place(self.blocks)
        twin.__dict__ = vars(self) | {"blocks": copy.copy(self.blocks)}
        return twin


def _without_samples_from(gaps: Iterable[range], window: Window) -> Window:
    """A sample may come long after it was taken, and one from a gap has no work to divide."""
    samples = tuple(
        sample
        for sample in window.samples
        if not (sample.late_ns and any(window.start_ns - sample.late_ns in gap for gap in gaps))
    )
    return window._replace(samples=samples)


class Recording:
    """An open recording. A stretch that is damaged comes as one window that `is_missing`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.damage_notes: dict[str, None] = {}
        """On all the damage that has been read past."""
        if not (start := _first_bytes(path)):
            raise JtraceError(f"{path!r} is not a recording", _REMEDY)
        if _is_foreign(start):
            raise JtraceError(f"{path!r} is a database, but not a recording of jtrace's", _REMEDY)
        with ExitStack() as cleanup, _reading(path):
            self._rows = Pages(cleanup.enter_context(open(path, "rb")).fileno())
            self.header = self._header(start)
            self.ending = self._fact("ending", Ending)
            self.start_ns = self._start_ns()
            self._cleanup = cleanup.pop_all()

    def _fact(self, name: str, kind: type[_Fact]) -> _Fact | None:
        with suppress(KeyError, ValueError):
            return from_plain(kind, from_json(decompress(self._rows.facts[name])))
        return None

    def _header(self, start: bytes) -> Header:
        copies = (stored.block.head.header for stored in self._stored(range(len(self._rows))))
        header = self._fact("header", Header) or next(filter(None, copies), None)
        if _is_newer(start, header):
            version = int.from_bytes(start[_VERSION_BYTES])
            raise JtraceError(
                f"{self.path!r} is from a newer jtrace: its format is version {version}, "
                f"above {VERSION}",
                "upgrade jtrace",
            )
        if header:
            return header
        if self._rows.facts or len(self._rows):
            raise JtraceError(
                f"{self.path!r} is damaged where it describes the machine", "use another copy of it"
            )
        if start.startswith(SQLITE_MAGIC):
            raise self._without_windows()
        raise JtraceError(f"{self.path!r} is not a recording", _REMEDY)

    def _without_windows(self) -> JtraceError:
        return JtraceError(
            f"{self.path!r} ends before its first window, or all of its windows are damaged",
            "record for longer, or use another copy of it",
        )

    def _start_ns(self) -> int:
        for stored in self._stored(range(len(self._rows))):
            head = stored.block.head
            if not head.window.warm_up:
                return head.window.start_ns if head.origin_ns is None else head.origin_ns
        raise self._without_windows()

    def _stored(self, positions: Iterable[int]) -> Iterator[_Stored]:
        """Leaves out the rows that are damaged."""
        for position in positions:
            try:
                row = self._rows[position]
                block = open_block(row.block)
            except ValueError:
                continue
            if block.head.window.start_ns == row.start_ns:  # else it was sorted to a wrong place
                yield _Stored(position, row.number, block)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Blames what goes wrong inside on the file, whose figures no trace could have given."""
        try:
            yield
        except (ValueError, ArithmeticError, LookupError, TypeError) as error:
            if os.environ.get("JTRACE_DEBUG"):
                raise
            cause = f"{self.path!r} is damaged ({error})"
            raise JtraceError(cause, "use another copy of it") from error

    def length_s(self) -> float:
        """The time to the end of the last window that is whole."""
        for stored in self._stored(reversed(range(len(self._rows)))):
            return (stored.block.head.window.end_ns - self.start_ns) / 1e9
        return 0

    def start(self) -> Place:
        return Place(BlockReader(self.header.setup.counted_events))

    def _gap(self, place: Place, until_ns: int | None) -> Window:
        """The window that stands for all from the place until then, which None leaves unknown."""
        from_ns = max(place.end_ns, self.start_ns)
        end_ns = max(from_ns, until_ns or 0)
        from_s, until_s = (from_ns - self.start_ns) / 1e9, (end_ns - self.start_ns) / 1e9
        if until_ns is None:
            stretch = f"from {from_s:.3f} s to its end"
        elif end_ns > self.start_ns:
            stretch = f"from {from_s:.3f} to {until_s:.3f} s"
        else:
            stretch = "before the first window that counts, at 0.000 s"
        note = f"The recording is damaged {stretch}. The figures leave that time out."
        self.damage_notes[note] = None
        place.gaps += (range(from_ns, end_ns),)
        lost = {"recording_gaps": 1}
        return Window(from_ns, end_ns, lost=lost, notes=(note,), warm_up=True, is_missing=True)

    def _window(self, place: Place, block: Block) -> Window | None:
        """None if it cannot be used."""
        try:
            window, is_named = place.blocks.window(block)
        except ValueError:
            return None
        if is_named:
            return window
        if block.head.names_since is not None:  # they are soon spelled out again
            return None
        self.damage_notes[_UNNAMED] = None
        lost = {**window.lost, "recording_names": 1}
        return window._replace(lost=lost, notes=(*window.notes, _UNNAMED))

    def _next(self, place: Place) -> tuple[Window, bool] | None:
        for position, number, block in self._stored(range(place.position, len(self._rows))):
            start_ns = block.head.window.start_ns
            if number < place.number and start_ns < place.end_ns:
                continue  # a copy, which a tool that changed the database has left behind
            # A row's number may be what is damaged, so the time has the last word.
            follows = number == place.number or (position > 0 and start_ns == place.end_ns)
            if not follows:
                place.blocks.skip(number - place.number)
            if (window := self._window(place, block)) is None:
                continue
            found = window, block.head.ends_interval
            if not follows:
                found, place.after_gap = (self._gap(place, start_ns), False), found
            place.position, place.number = position + 1, number + 1
            return found
        if place.has_ended or not self._lacks_its_end(place):
            return None
        place.has_ended = True
        return self._gap(place, self.ending.end_ns if self.ending else None), False

    def windows(self, place: Place) -> Iterator[tuple[Window, bool]]:
        """Each window with whether it ends an interval. Moves the place along."""
        while True:
            waiting, place.after_gap = place.after_gap, None
            if (found := waiting or self._next(place)) is None:
                return
            window, ends_interval = found
            if not window.is_missing:
                place.end_ns = window.end_ns
            yield _without_samples_from(place.gaps, window) if place.gaps else window, ends_interval

    def _lacks_its_end(self, place: Place) -> bool:
        if self.ending is None:
            return place.position < len(self._rows)
        if self.ending.end_ns is None:
            return place.number != self.ending.windows
        return place.end_ns < self.ending.end_ns

    def close(self) -> None:
        self._cleanup.close()
