"""The energy of CPU sockets from hwmon, for machines with no RAPL."""

import re
import threading
import time
from collections.abc import Iterator, Mapping

from jtrace.kernel.topology import read_topology
from jtrace.model.settings import Domain
from jtrace.model.window import EnergyReading
from jtrace.sensors.hwmon import Channel, find_channels
from jtrace.sensors.wrapping import WrappingCounter

# By driver, the labels that are known to mean one socket's CPUs. With no number, they are in order.
_SOCKET_LABELS = {
    "amd_energy": r"Esocket(\d+)",
    "apm_xgene": r"CPU power()",
    "power_meter": r"CPU Power Socket (\d+)",
}
_POLL_S = 0.02
_STALE_NS = 500_000_000


class _Socket:
    """Read by a thread of its own: firmware answers these, and may be slow or never answer."""

    def __init__(self, domain: Domain, channel: Channel, stop: threading.Event) -> None:
        self.domain = domain
        self._channel = channel
        self._steps = WrappingCounter(domain.name, None)
        self._latest: tuple[int, int] | None = None
        self.has_answered = threading.Event()
        threading.Thread(target=self._poll, args=(stop,), daemon=True).start()

    def _poll(self, stop: threading.Event) -> None:
        total_uj, earlier = 0.0, None
        while not stop.is_set():
            value, now_ns = self._channel.read(), time.monotonic_ns()
            if value is not None:
                if self._channel.kind == "energy":
                    total_uj = value
                elif earlier:
                    total_uj += (earlier[1] + value) / 2 * (now_ns - earlier[0]) / 1e9
                earlier, self._latest = (now_ns, value), (now_ns, round(total_uj))
            self.has_answered.set()
            stop.wait(_POLL_S)

    def read(self, now_ns: int) -> EnergyReading:
        read_ns, total_uj = self._latest or (0, None)
        return self._steps.advance(total_uj if now_ns - read_ns < _STALE_NS else None, now_ns)


class HwmonSockets:
    name = "hwmon"
    tick_s = 0.2
    longest_interval_s = float("inf")

    def __init__(self, channel_by_package: Mapping[int, Channel]) -> None:
        self._stop = threading.Event()
        self._sockets = [
            _Socket(Domain(f"package-{package}", package, True), channel, self._stop)
            for package, channel in channel_by_package.items()
        ]
        for socket in self._sockets:
            socket.has_answered.wait(self.tick_s)

    @property
    def domains(self) -> tuple[Domain, ...]:
        return tuple(socket.domain for socket in self._sockets)

    def read(self, now_ns: int) -> tuple[EnergyReading, ...]:
        return tuple(socket.read(now_ns) for socket in self._sockets)

    def close(self) -> None:
        self._stop.set()


def _socket_channels(sysfs: str) -> Iterator[tuple[int | None, Channel]]:
    for channel in find_channels(sysfs):
        pattern = _SOCKET_LABELS.get(channel.device)
        if pattern and (label := re.fullmatch(pattern, channel.label)):
            yield int(label[1]) if label[1] else None, channel


def find_hwmon_sockets(sysfs: str) -> HwmonSockets | None:
    """None unless every package has exactly one channel."""
    found = sorted(_socket_channels(sysfs), key=lambda item: item[0] or 0)
    packages = sorted({cpu.package for cpu in read_topology(sysfs)}) if found else []
    if not found or len(found) != len(packages):
        return None
    return HwmonSockets({package: c for package, (_, c) in zip(packages, found, strict=True)})
