"""Reading one GPU in a thread of its own, so that a slow one delays nothing else."""

import threading
import time
from collections import deque

from jtrace.model.gpu_meter import PATIENCE_NS
from jtrace.model.gpus import GpuReading, GpuUse
from jtrace.sensors.gpu.device import Device

# The driver samples processes in turn, so a shorter time would show only some of them.
_USERS_INTERVAL_NS = 180_000_000
_HURRIED_INTERVAL_S = 0.01
# After a reading, the thread rests at least this many times the CPU time that it took.
_REST_FACTOR = 9
_MAX_REST_S = 0.5
_MAX_UNTAKEN_READINGS = 10_000
_STEP_WAIT_S = 0.25
_ANSWER_WAIT_S = 1.0


class GpuPoller:
    def __init__(self, device: Device, interval_s: float) -> None:
        self.device = device
        self._interval_s = interval_s
        self._readings: deque[GpuReading] = deque(maxlen=_MAX_UNTAKEN_READINGS)
        self._changed = threading.Condition()
        self._latest: GpuReading | None = None
        self._read_ns = self._asked_users_ns = time.monotonic_ns()
        self._stepped_ns = self._wanted_ns = 0
        self._tells_users: bool | None = None
        self._is_hurried = self._is_closed = False
        # A daemon, and never joined: a read can hang for good.
        threading.Thread(target=self._run, name="jtrace-gpu", daemon=True).start()

    def _users(self, time_ns: int) -> tuple[GpuUse, ...] | None:
        is_due = time_ns - self._asked_users_ns >= _USERS_INTERVAL_NS
        if is_due or self._tells_users is None or self._asked_users_ns < self._wanted_ns <= time_ns:
            users = self.device.users()
            self._asked_users_ns, self._tells_users = time_ns, users is not None
            return users
        return () if self._tells_users else None

    def _read(self) -> GpuReading:
        try:
            reading, since_ns = self.device.read(), self._asked_users_ns
            return reading._replace(users=self._users(reading.time_ns), users_since_ns=since_ns)
        except Exception as error:  # the trace goes on, and says what it lacks
            note = f"Some readings of {self.device.gpu.label} failed: {error}."
            self.device.problems.setdefault("any", note)
            return GpuReading(self.device.gpu.uuid, time.monotonic_ns())

    def _run(self) -> None:
        while not self._is_closed:
            started_s, started_cpu_s = time.monotonic(), time.thread_time()
            reading = self._read()
            rest_s = min(_MAX_REST_S, _REST_FACTOR * (time.thread_time() - started_cpu_s))
            with self._changed:
                earlier, self._latest = self._latest, reading
                counter_uj = reading.counter_uj
                if counter_uj is None or (earlier and earlier.counter_uj != counter_uj):
                    self._stepped_ns = reading.time_ns
                self._read_ns = time.monotonic_ns()
                self._readings.append(reading)
                self._changed.notify_all()
                pause_s = max(rest_s, started_s + self._interval_s - time.monotonic())
                self._changed.wait(_HURRIED_INTERVAL_S if self._is_hurried else pause_s)

    def hurry(self, time_ns: int) -> None:
        """Reads often, until `wait` returns."""
        with self._changed:
            self._wanted_ns, self._is_hurried = time_ns, True
            self._changed.notify_all()

    def wait(self) -> None:
        """Until the counter has stepped after that time, so that the energy till then is known."""
        wanted_ns = self._wanted_ns

        def left_s(patience_s: float) -> float:
            return patience_s - (time.monotonic_ns() - wanted_ns) / 1e9

        with self._changed:
            if wanted_ns - self._read_ns < PATIENCE_NS:
                self._changed.wait_for(
                    lambda: self._latest and self._latest.time_ns >= wanted_ns,
                    left_s(_ANSWER_WAIT_S),
                )
                self._changed.wait_for(lambda: self._stepped_ns >= wanted_ns, left_s(_STEP_WAIT_S))
            self._is_hurried = False

    def take(self) -> list[GpuReading]:
        return [self._readings.popleft() for _ in range(len(self._readings))]

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
