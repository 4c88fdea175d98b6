"""A window's samples, with each frame, stack and source written once.

A stack is its caller's stack and one more frame. Number 0 is the empty stack.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jtrace.model.stacks import MAX_FRAMES, Frame
from jtrace.model.window import Sample

# Past this many, all is numbered afresh, so that neither side's memory grows.
REMEMBERED = 100_000

_Stack = tuple[Frame, ...]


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
    def __init__(self) -> None:
        self._sources: dict[_Source, int] = {}
        self._frames: dict[Frame, int] = {}
        self._stacks: dict[tuple[int, Frame], int] = {}

    def pack(self, samples: Sequence[Sample]) -> PackedSamples:
        if not samples:
            return PackedSamples()
        known_sources, known_frames, known_stacks = self._sources, self._frames, self._stacks
        if forgets := len(known_stacks) + len(known_sources) > REMEMBERED:
            for known in (known_sources, known_frames, known_stacks):
                known.clear()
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
    """All that has been numbered so far."""

    sources: tuple[_Source, ...] = ()
    frames: tuple[Frame, ...] = ()
    stacks: tuple[_Stack, ...] = ((),)


def _extended(book: SampleBook, packed: PackedSamples) -> SampleBook:
    if len(book.stacks) + len(packed.new_callers) > 10 * REMEMBERED:
        raise ValueError("it has too many stacks")
    named = zip(packed.new_names, packed.new_modules, strict=True)
    frames, stacks = (*book.frames, *map(Frame._make, named)), list(book.stacks)
    for back, leaf in zip(packed.new_callers, packed.new_leaves, strict=True):
        if not (0 < back <= len(stacks) and 0 <= leaf < len(frames)):
            raise ValueError("a stack has no caller, or no frame")
        if len(stacks[-back]) >= MAX_FRAMES:
            raise ValueError("a stack is too deep")
        stacks.append((*stacks[-back], frames[leaf]))
    return SampleBook(book.sources + packed.new_sources, frames, tuple(stacks))


def unpack_samples(
    packed: PackedSamples, book: SampleBook
) -> tuple[tuple[Sample, ...], SampleBook]:
    """Raises ValueError if they are damaged."""
    if not packed.sources:
        return (), book
    book = _extended(SampleBook() if packed.forgets else book, packed)
    samples, stack = [], 0
    columns = packed.sources, packed.stack_steps, packed.samples, packed.events
    delays_ns = packed.late_ns or (0,) * len(packed.sources)
    for source, step, count, events, late_ns in zip(*columns, delays_ns, strict=True):
        stack += step
        if not (0 <= source < len(book.sources) and 0 < stack < len(book.stacks)):
            raise ValueError("a sample has no source, or no stack")
        if min(count, events, late_ns or 0) < 0:
            raise ValueError("a sample's count is negative")
        samples.append(Sample(*book.sources[source], book.stacks[stack], count, events, late_ns))
    return tuple(samples), book
