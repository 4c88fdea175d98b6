"""A window's samples, with each frame, stack and source written once.

A stack is its caller's stack and one more frame. Number 0 is the empty stack.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from jtrace.model.stacks import MAX_FRAMES, Frame
from jtrace.model.window import Sample

_MAX_NUMBERED = 1_000_000

_Stack = tuple[Frame, ...]
_Item = TypeVar("_Item")


class _Source(NamedTuple):
    process_id: int
    pid: int | None
    process: str
    phase: str
    event: str


class PackedSamples(NamedTuple):
    forgets: bool = False
    new_sources: tuple[_Source, ...] = ()
    new_names: tuple[str, ...] = ()
    new_modules: tuple[str, ...] = ()
    """These two make the new frames."""
    new_callers: tuple[int, ...] = ()
    new_leaves: tuple[int, ...] = ()
    """These make the new stacks: how far back each one's caller is, and its frame."""
    sources: tuple[int, ...] = ()
    stack_steps: tuple[int, ...] = ()
    """Each sample's stack, less that of the sample before."""
    samples: tuple[int, ...] = ()
    events: tuple[int, ...] = ()
    late_ns: tuple[int | None, ...] = ()
    """Empty if none is late."""


class SampleWriter:
    """Numbers the sources, frames and stacks of the samples that it packs."""

    def __init__(self) -> None:
        self._sources: dict[_Source, int] = {}
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[int, Frame], int] = {}

    def __len__(self) -> int:
        return len(self._sources) + len(self._stacks)

    def pack(self, samples: Sequence[Sample]) -> PackedSamples:
        if not samples:
            return PackedSamples()
        known_sources, known_frames, known_stacks = self._sources, self._frames, self._stacks
        forgets = not known_sources
        sources, frames, callers, leaves, rows = [], [], [], [], []
        for sample in samples:
            if (source := _Source(*sample[:5])) not in known_sources:
                known_sources[source] = len(known_sources)
                sources.append(source)
            stack = 0
            for frame in sample.frames:
                if (key := (stack, frame)) not in known_stacks:
                    if frame not in known_frames:
                        known_frames[frame] = len(known_frames)
                        frames.append(frame)
                    known_stacks[key] = len(known_stacks) + 1
                    callers.append(known_stacks[key] - stack)
                    leaves.append(known_frames[frame])
                stack = known_stacks[key]
            rows.append((known_sources[source], stack, sample.samples, sample.events))
        numbers, stacks, counts, events = zip(*rows, strict=True)
        late_ns = tuple(sample.late_ns for sample in samples)
        return PackedSamples(
            forgets,
            tuple(sources),
            tuple(frame.name for frame in frames),
            tuple(frame.module for frame in frames),
            tuple(callers),
            tuple(leaves),
            numbers,
            tuple(stack - before for stack, before in zip(stacks, (0, *stacks), strict=False)),
            counts,
            events,
            late_ns if set(late_ns) != {0} else (),
        )


class SampleBook(NamedTuple):
    """All that has been numbered so far. What a damaged block numbered is None."""

    sources: tuple[_Source | None, ...] = ()
    frames: tuple[Frame | None, ...] = ()
    stacks: tuple[_Stack | None, ...] = ((),)


def up_to_new(
    known: tuple[_Item | None, ...], new: int, used: Sequence[int]
) -> tuple[_Item | None, ...]:
    """A table of names, with a None for each that a damaged block had added to it.

    The newest name that a block brings is the highest number that it uses.
    """
    if not 0 <= (size := max(used, default=-1) + 1 - new) <= _MAX_NUMBERED:
        raise ValueError("its names do not match their numbers")
    if new and size < len(known):  # they were numbered afresh
        return (None,) * size
    return known + (None,) * (size - len(known))


def _extended(book: SampleBook, packed: PackedSamples, used_stacks: Sequence[int]) -> SampleBook:
    named = zip(packed.new_names, packed.new_modules, strict=True)
    frames = up_to_new(book.frames, len(packed.new_names), packed.new_leaves)
    frames += tuple(map(Frame._make, named))
    stacks = list(up_to_new(book.stacks, len(packed.new_callers), used_stacks))
    for back, leaf in zip(packed.new_callers, packed.new_leaves, strict=True):
        if not (0 < back <= len(stacks) and leaf >= 0):
            raise ValueError("a stack has no caller, or no frame")
        caller, frame = stacks[-back], frames[leaf]
        if caller and len(caller) >= MAX_FRAMES:
            raise ValueError("a stack is too deep")
        stacks.append(None if caller is None or frame is None else (*caller, frame))
    sources = up_to_new(book.sources, len(packed.new_sources), packed.sources)
    return SampleBook(sources + packed.new_sources, frames, tuple(stacks))


def unpack_samples(
    packed: PackedSamples, book: SampleBook
) -> tuple[tuple[Sample | None, ...], SampleBook]:
    """A sample whose source or stack was lost is None. Raises ValueError if they are damaged."""
    if not packed.sources:
        return (), book
    stacks = list(accumulate(packed.stack_steps))
    book = _extended(SampleBook() if packed.forgets else book, packed, stacks)
    samples: list[Sample | None] = []
    columns = packed.sources, stacks, packed.samples, packed.events
    delays_ns = packed.late_ns or (0,) * len(packed.sources)
    for number, stack, count, events, late_ns in zip(*columns, delays_ns, strict=True):
        if number < 0 or stack <= 0:
            raise ValueError("a sample has no source, or no stack")
        if min(count, events, late_ns or 0) < 0:
            raise ValueError("a sample's count is negative")
        source, frames = book.sources[number], book.stacks[stack]
        samples.append(
            Sample(*source, frames, count, events, late_ns) if source and frames else None
        )
    return tuple(samples), book
