"""Reading a sensor in a thread of its own, so that a slow one delays nothing else."""

import threading
import time
from collections import deque

from jtrace.model.window import Gauge
from jtrace.sensors.protocol import GaugeSensor

# After a reading, the thread rests this many times the CPU time that the reading took.
_REST_FACTOR = 9
_MAX_UNTAKEN_READINGS = 10_000


class Poller:
    """Reads on request, and every `interval_s` unless that is None."""

    def __init__(self, name: str, sensor: GaugeSensor, interval_s: float | None) -> None:
        self._name = name
        self._sensor = sensor
        self._interval_s = interval_s
        self._readings: deque[list[Gauge]] = deque(maxlen=_MAX_UNTAKEN_READINGS)
        self.note: str | None = None
        self._changed = threading.Condition()
        self._requested = self._served = 0
        self._is_urgent = self._is_closed = False
        # A daemon, and never joined: a read can hang for good.
        threading.Thread(target=self._run, name="jtrace-gauges", daemon=True).start()

    def _run(self) -> None:
        rest_s, due_at = 0.0, time.monotonic() + (self._interval_s or 0)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_urgent or self._is_closed, rest_s)
                self._changed.wait_for(
                    lambda: self._requested > self._served or self._is_closed,
                    self._interval_s and due_at - time.monotonic(),
                )
                if self._is_closed:
                    return
                request, self._is_urgent = self._requested, False
            due_at = time.monotonic() + (self._interval_s or 0)
            started_cpu_s = time.thread_time()
            self._read()
            rest_s = _REST_FACTOR * (time.thread_time() - started_cpu_s)
            with self._changed:
                self._served = request
                self._changed.notify_all()

    def _read(self) -> None:
        before_ns = time.monotonic_ns()
        try:
            values = self._sensor.read()
        except Exception as error:  # the trace goes on, and says what it lacks
            self.note = f"Some readings of {self._name} failed: {error}."
            return
        time_ns = (before_ns + time.monotonic_ns()) // 2
        self._readings.append([Gauge(name, time_ns, value) for name, value in values.items()])

    def request(self, *, is_urgent: bool) -> None:
        """An urgent request cuts the rest short."""
        with self._changed:
            self._requested += 1
            self._is_urgent |= is_urgent
            self._changed.notify_all()

    def wait(self, timeout_s: float) -> None:
        """Until a reading that began after the last request is ready."""
        with self._changed:
            self._changed.wait_for(lambda: self._served == self._requested, timeout_s)

    def take(self) -> list[Gauge]:
        return [gauge for _ in range(len(self._readings)) for gauge in self._readings.popleft()]

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
