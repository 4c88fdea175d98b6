"""Reading meters off the loop, each source in a thread of its own."""

import threading
import time
from collections import deque
from collections.abc import Sequence

from jtrace.model.meters import Meter, MeterReading, MeterReadings

_MAX_UNTAKEN_READINGS = 100_000
_MAX_NOTES = 3
_GAPS_KEPT = 9
# After a reading, the thread rests at least this many times the CPU time that the reading took.
_REST_FACTOR = 9


class Track:
    """One meter's readings, on their way from its thread to the loop."""

    def __init__(self, meter: Meter) -> None:
        self.meter = meter
        """Its resolution holds until two readings have shown a better figure."""
        self.finest_resolution_s = meter.resolution_s
        self.notes: list[str] = []
        self.pending_note: str | None = None
        """Why there has been no reading yet. It is news only if the trace ends that way."""
        self.has_news = threading.Event()
        self._new: deque[MeterReading] = deque(maxlen=_MAX_UNTAKEN_READINGS)
        self._taken: deque[MeterReading] = deque(maxlen=2)
        self._gaps_ns: deque[int] = deque(maxlen=_GAPS_KEPT)
        self._total_uj: int | None = None
        self._first_total: MeterReading | None = None

    def _add(self, reading: MeterReading) -> None:
        self._new.append(reading)
        self.has_news.set()

    def add_power(self, time_ns: int, power_uw: int | None) -> None:
        self._total_uj = self._first_total = None
        self._add(MeterReading(time_ns, power_uw))

    def add_total(self, time_ns: int, total_uj: int, *, is_coarse: bool = False) -> None:
        """A total that stands still is late, not idle: only its steps are readings.

        The first value is as old as its step, so it counts only if the total moves at once.
        """
        reading = MeterReading(time_ns, total_uj=total_uj)
        earlier_uj, self._total_uj = self._total_uj, total_uj
        first, self._first_total = self._first_total, None
        if earlier_uj is None:
            self._first_total = None if is_coarse else reading
        elif total_uj != earlier_uj:
            if first:
                self._add(first)
            self._add(reading)

    def note(self, what: str) -> None:
        text = f"The meter {self.meter.name!r} {what}."
        if text not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(text)

    def fail(self, what: str) -> None:
        self.note(what)
        self.add_power(time.monotonic_ns(), None)

    def take(self) -> MeterReadings:
        readings = list(self._taken)
        for _ in range(len(self._new)):
            reading = self._new.popleft()
            if readings and readings[-1].is_known and reading.is_known:
                self._gaps_ns.append(reading.time_ns - readings[-1].time_ns)
            readings.append(reading)
            self._taken.append(reading)
        resolution_s = self.meter.resolution_s
        if gaps_ns := sorted(self._gaps_ns):
            resolution_s = gaps_ns[(len(gaps_ns) - 1) // 2] / 1e9
        resolution_s = max(resolution_s, self.finest_resolution_s)
        return MeterReadings(self.meter._replace(resolution_s=resolution_s), tuple(readings))


class Source:
    """A device with one meter or several. Only `stop` is called from the loop."""

    tracks: Sequence[Track] = ()
    interval_s = 1.0
    is_cheap = True
    """Whether the end of a trace is worth one more reading."""

    def read(self) -> None:
        """Adds to the tracks. It may be slow, or hang."""
        raise NotImplementedError

    def stop(self) -> None:
        """Ends whatever must not outlive the trace."""

    def close(self) -> None:
        """After the last `read`."""


class Sampler:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._wake = threading.Event()
        self._has_read = threading.Event()
        self._is_closed = False
        # A daemon, and never joined: a read can hang for good.
        threading.Thread(target=self._run, name="jtrace-meters", daemon=True).start()

    def _run(self) -> None:
        while not self._is_closed:
            was_asked = self._wake.is_set()
            if was_asked:
                self._wake.clear()
            began_s, began_cpu_s = time.monotonic(), time.thread_time()
            try:
                self.source.read()
            except Exception as error:  # by its type alone, as its text may hold an address
                for track in self.source.tracks:
                    track.fail(f"failed ({type(error).__name__})")
            if was_asked:
                self._has_read.set()
            due_in_s = began_s + self.source.interval_s - time.monotonic()
            if not self._is_closed:
                self._wake.wait(max(due_in_s, _REST_FACTOR * (time.thread_time() - began_cpu_s)))
        self.source.close()

    def request(self) -> None:
        if self.source.is_cheap:
            self._has_read.clear()
            self._wake.set()

    def wait(self, timeout_s: float) -> None:
        """For the reading that was requested; from a costly source, for any reading at all."""
        ready = self._has_read if self.source.is_cheap else self.source.tracks[0].has_news
        ready.wait(max(0, timeout_s))

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        self.source.stop()
