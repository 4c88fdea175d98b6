"""Reading users' instruments at the markers of a session, in the thread that marks."""

import math
import numbers
import os
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from jtrace.api.instruments import PerfCounter
from jtrace.api.report import InstrumentTotals
from jtrace.api.results import Metric, Source
from jtrace.errors import UsageError
from jtrace.markers import listeners
from jtrace.model.occurrences import Occurrence
from jtrace.model.text import decode_name
from jtrace.model.window import START_PHASE
from jtrace.workflows.config import shown

if TYPE_CHECKING:
    from jtrace.api.instruments import Instrument

_MAX_STAYS = 100_000
_MAX_NAMES = 10_000
_MAX_DEPTH = 64
_MAX_NAME_BYTES = 127

_Values = tuple[int | float | None, ...]
_Path = tuple[str, ...]


def named_instruments(
    instruments: "Iterable[Instrument]", is_taken: Callable[[str], bool]
) -> "dict[str, Instrument]":
    """By the name of their metric, which no other source may have."""
    named = {}
    for instrument in instruments if isinstance(instruments, Iterable) else [instruments]:
        name, unit = getattr(instrument, "name", None), getattr(instrument, "unit", None)
        has_read = callable(getattr(instrument, "read", None))
        if not (name and isinstance(name, str) and isinstance(unit, str) and has_read):
            raise UsageError(
                f"{shown(instrument)} is not an instrument",
                "give it a name and a unit, both strings, and a method read()",
            )
        name = f"instrument_{name}" if is_taken(name) else name
        if name in named:
            raise UsageError(f"two instruments are named {name!r}", "rename one")
        named[name] = instrument
    return named


def is_own_first(occurrence: Occurrence) -> bool:
    """Whether this process began the session in it. A child may have been in another."""
    is_first = not (occurrence.start_ns or occurrence.marked_ns)
    return is_first and occurrence.pid in (None, os.getpid())


def _as_reported(name: bytes) -> str:
    """The probe carries a name up to its first NUL, and only so much of it."""
    raw = name.partition(b"\0")[0]
    return decode_name(raw[:_MAX_NAME_BYTES], was_cut=len(raw) > _MAX_NAME_BYTES)


def _difference(before: _Values, after: _Values) -> _Values:
    pairs = zip(before, after, strict=True)
    return tuple(None if first is None or last is None else last - first for first, last in pairs)


def _sum(ours: _Values | None, theirs: _Values) -> _Values:
    if ours is None:
        return theirs
    pairs = zip(ours, theirs, strict=True)
    return tuple(None if one is None or other is None else one + other for one, other in pairs)


class _Stay(NamedTuple):
    """In one phase. Its values are the readings at its start while it lasts, then the deltas."""

    begin_ns: int
    phase: str | None
    """None for the phase that the session began in."""
    values: _Values


class _Zone:
    __slots__ = ("path", "readings", "stack")

    def __init__(self, path: _Path) -> None:
        self.path = path
        self.stack: list[_Zone] | None = None
        """That of the thread on which it runs; None while it is suspended."""
        self.readings: _Values | None = None
        """None unless it runs, and is the outermost of a recursion."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stack: list[_Zone] = []
        self.is_reading = False


class InstrumentLog:
    """A listener of the markers."""

    def __init__(self, instruments: "Mapping[str, Instrument]") -> None:
        self._instruments = instruments
        self._units = {name: instrument.unit for name, instrument in instruments.items()}
        self._unknown: _Values = (None,) * len(instruments)
        self._notes: dict[str, str] = {}
        self._thread = _Thread()
        self._lock = threading.RLock()
        self._current = _Stay(0, None, self._unknown)
        self._marking_thread = 0
        self._first: _Values | None = None
        self._stays: list[_Stay] = []
        self._by_phase: dict[str | None, _Values] = {}
        self._zones: dict[int, _Zone] = {}
        self._by_zone: dict[_Path, _Values] = {}
        self.is_on = False

    def prepare(self) -> None:
        """A first reading may be slow, as when it opens a counter."""
        self._read()

    def start(self) -> None:
        self._current = _Stay(0, None, self._read())
        self._marking_thread = threading.get_ident()
        self.is_on = True
        listeners.add(self)

    def stop(self) -> None:
        if not self.is_on:
            return
        readings = self._read()
        self.is_on = False
        listeners.remove(self)
        with self._lock:
            self._end_stay(readings)
            for zone in list(self._zones.values()):
                self._pause(zone, readings)

    def _read_one(self, name: str, instrument: "Instrument") -> int | float | None:
        try:
            value: object = instrument.read()
            if value is None or type(value) is int:
                return value
            if isinstance(value, numbers.Integral):
                return int(value)
            if isinstance(value, numbers.Real) and math.isfinite(value):
                return float(value)
            why = f"it gave {shown(value)}, which is not a finite number"
        except Exception as error:  # the program goes on, and the report says what it lacks
            why = shown(error)
        self._notes.setdefault(
            name, f"The instrument {name} failed ({why}), so some of its figures are unknown."
        )
        return None

    def _read(self) -> _Values:
        self._thread.is_reading = True
        try:
            return tuple([self._read_one(*each) for each in self._instruments.items()])
        finally:
            self._thread.is_reading = False

    def _note_overflow(self) -> None:
        self._notes[""] = f"Instruments follow only the first {_MAX_NAMES:,} phase and zone names."

    def _end_stay(self, readings: _Values) -> None:
        begin_ns, phase, before = self._current
        if self._marking_thread != threading.get_ident():
            # Readings from two threads are then of two different counters.
            self._marking_thread = threading.get_ident()
            pairs = zip(before, self._instruments.values(), strict=True)
            before = tuple(
                None if isinstance(each, PerfCounter) else value for value, each in pairs
            )
        deltas = _difference(before, readings)
        if not begin_ns:
            self._first = deltas
        else:
            self._stays.append(_Stay(begin_ns, phase, deltas))
            if len(self._stays) > _MAX_STAYS:
                del self._stays[: _MAX_STAYS // 10]
        if phase in self._by_phase or len(self._by_phase) < _MAX_NAMES:
            self._by_phase[phase] = _sum(self._by_phase.get(phase), deltas)
        else:
            self._note_overflow()

    def phase_began(self, name: bytes | None) -> None:
        if not self.is_on:
            return
        # An instrument that itself marks a phase must not be read again.
        readings = self._unknown if self._thread.is_reading else self._read()
        with self._lock:
            if self.is_on:
                self._end_stay(readings)
                phase = START_PHASE if name is None else _as_reported(name)
                self._current = _Stay(time.monotonic_ns(), phase, readings)

    def zone_began(self, token: int, name: str) -> None:
        thread = self._thread
        if not self.is_on or thread.is_reading:
            return
        name = _as_reported(name.encode(errors="backslashreplace"))
        parent = thread.stack[-1].path if thread.stack else ()
        path = parent if parent[-1:] == (name,) else (*parent, name)
        if len(path) <= _MAX_DEPTH:
            self._zones[token] = _Zone(path)
            self.zone_resumed(token)

    def zone_resumed(self, token: int) -> None:
        zone, thread = self._zones.get(token), self._thread
        if not self.is_on or zone is None or zone.stack is not None:
            return
        is_recursion = any(outer.path == zone.path for outer in reversed(thread.stack))
        zone.stack = thread.stack
        zone.stack.append(zone)
        if not is_recursion:
            zone.readings = self._unknown if thread.is_reading else self._read()

    def _pause(self, zone: _Zone, readings: _Values | None = None) -> None:
        stack, before, thread = zone.stack, zone.readings, self._thread
        if stack is None:
            return
        zone.stack = zone.readings = None
        stack.remove(zone)
        if before is None:
            return
        # Readings from two threads may be of two different counters.
        if stack is not thread.stack or thread.is_reading:
            readings = self._unknown
        deltas = _difference(before, readings or self._read())
        with self._lock:
            if zone.path in self._by_zone or len(self._by_zone) < _MAX_NAMES:
                self._by_zone[zone.path] = _sum(self._by_zone.get(zone.path), deltas)
            else:
                self._note_overflow()

    def zone_suspended(self, token: int) -> None:
        if self.is_on and (zone := self._zones.get(token)):
            self._pause(zone)

    def zone_ended(self, token: int) -> None:
        if self.is_on and (zone := self._zones.pop(token, None)):
            self._pause(zone)

    def _deltas(self, occurrence: Occurrence) -> _Values | None:
        if is_own_first(occurrence):
            return self._first if occurrence.entries == 1 else None
        if occurrence.pid != os.getpid() or not occurrence.marked_ns:
            return None
        # The listener hears of a phase just before the probe does.
        index = bisect_right(self._stays, occurrence.marked_ns, key=lambda stay: stay.begin_ns)
        if not index or (self.is_on and self._current.begin_ns <= occurrence.marked_ns):
            return None
        stay = self._stays[index - 1]
        return stay.values if stay.phase == occurrence.phase else None

    def source(self, occurrence: Occurrence) -> Source:
        with self._lock:
            deltas = self._deltas(occurrence) or self._unknown
        metrics = (
            Metric(name, delta, unit)
            for (name, unit), delta in zip(self._units.items(), deltas, strict=True)
            if delta is not None
        )
        return Source("instruments", tuple(metrics))

    def totals(self, first_phase: str) -> InstrumentTotals:
        """`first_phase` is the one that the session began in."""
        with self._lock:
            by_phase: dict[str, _Values] = {}
            for phase, deltas in self._by_phase.items():
                name = first_phase if phase is None else phase
                by_phase[name] = _sum(by_phase.get(name), deltas)
            return InstrumentTotals(
                self._units, by_phase, dict(self._by_zone), tuple(self._notes.values())
            )
