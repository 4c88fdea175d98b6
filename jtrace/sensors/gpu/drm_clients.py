"""Each process's use of GPUs, from the DRM descriptors in its fdinfo."""

import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from jtrace.kernel.files import read_text
from jtrace.kernel.processes import live_thread
from jtrace.model.gpus import GpuUse

_MAX_SEARCHES_A_TURN = 50
_MAX_DESCRIPTORS = 4096
_MAX_REMEMBERED_PIDS = 50_000
# A process that keeps running is searched again, less and less often.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.15, 10.0
_ENGINE = re.compile(r"^drm-engine-(?!capacity-)(\S+):\s*(\d{1,20}) ns$", re.MULTILINE)


def _numbers_in(folder: str, limit: int) -> list[int]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [int(entry.name) for entry in islice(entries, limit) if entry.name.isdecimal()]
    return []


def _field(text: str, key: str) -> str | None:
    match = re.search(rf"^{re.escape(key)}:\s*(\S+)$", text, re.MULTILINE)
    return match[1] if match else None


class DrmClients:
    """/proc is listed once. After that, only processes that are known to have run are searched."""

    def __init__(self, sysfs: str, proc: str = "/proc") -> None:
        self._compute_folder = f"{sysfs}/class/kfd/kfd/proc"
        self._proc = proc
        self._lock = threading.Lock()
        self._suggested: set[int] = set()
        self._unsearched: list[int] | None = None
        self._pauses: dict[int, tuple[float, float]] = {}
        self._descriptors: dict[int, list[int]] = {}
        self._busy_ns: dict[str, dict[tuple[str, str], int]] = {}
        self._read_ns: dict[str, int] = {}

    def suggest(self, pids: Iterable[int]) -> None:
        if len(self._suggested) < _MAX_REMEMBERED_PIDS:
            self._suggested.update(list(pids))

    def _folder(self, pid: int) -> str:
        return f"{self._proc}/{live_thread(pid)}"

    def _search(self, pid: int, now_s: float) -> None:
        pause_s = min(_LONGEST_PAUSE_S, 2 * self._pauses.get(pid, (0, _FIRST_PAUSE_S / 2))[1])
        self._pauses[pid] = now_s + pause_s, pause_s
        found, folder = [], self._folder(pid)
        for fd in _numbers_in(f"{folder}/fd", _MAX_DESCRIPTORS):
            with suppress(OSError):
                if os.readlink(f"{folder}/fd/{fd}").startswith("/dev/dri/"):
                    found.append(fd)
        if found:
            self._descriptors[pid] = found

    def _search_some(self) -> None:
        if self._unsearched is None:
            self._unsearched = sorted(_numbers_in(self._proc, _MAX_REMEMBERED_PIDS))
        if len(self._pauses) >= _MAX_REMEMBERED_PIDS:
            self._pauses.clear()
        now_s = time.monotonic()
        self.suggest(_numbers_in(self._compute_folder, _MAX_REMEMBERED_PIDS))
        due = [pid for pid in self._suggested.copy() if self._pauses.get(pid, (0, 0))[0] <= now_s]
        due = sorted(due, reverse=True)[:_MAX_SEARCHES_A_TURN]
        self._suggested.difference_update(due)
        due += (self._unsearched.pop() for _ in self._unsearched[:_MAX_SEARCHES_A_TURN])
        for pid in set(due):
            self._search(pid, now_s)

    def _clients(self, bus_id: str) -> dict[str, tuple[int, str]]:
        """A client that several descriptors or processes share is the first holder's."""
        clients: dict[str, tuple[int, str]] = {}
        for pid, descriptors in list(self._descriptors.items()):
            folder = self._folder(pid)
            texts = [read_text(f"{folder}/fdinfo/{fd}") or "" for fd in descriptors]
            if not any("drm-" in text for text in texts):
                del self._descriptors[pid]
            for text in texts:
                if _field(text, "drm-pdev") == bus_id and (key := _field(text, "drm-client-id")):
                    clients.setdefault(key, (pid, text))
        return clients

    def users(self, bus_id: str) -> tuple[GpuUse, ...]:
        """Since the last call for that GPU. A process's use is that of its busiest engine."""
        with self._lock:
            self._search_some()
            clients = self._clients(bus_id)
        now_ns = time.monotonic_ns()
        elapsed_ns = max(1, now_ns - self._read_ns.get(bus_id, now_ns))
        earlier, busy_ns = self._busy_ns.get(bus_id, {}), {}
        percents: defaultdict[int, defaultdict[str, float]] = defaultdict(
            lambda: defaultdict(float)
        )
        known_clients = {client for client, _ in earlier}
        for client, (pid, text) in clients.items():
            busy_ns[client, ""] = 0  # the driver lists no engine before its first use
            for engine, digits in _ENGINE.findall(text):
                before_ns = earlier.get((client, engine), 0 if client in known_clients else None)
                # A counter may dip for a while.
                busy_ns[client, engine] = total_ns = max(int(digits), before_ns or 0)
                if before_ns is not None and total_ns > before_ns:
                    capacity = _field(text, f"drm-engine-capacity-{engine}") or ""
                    engines = max(1, int(capacity)) if capacity.isdecimal() else 1
                    percents[pid][engine] += 100 * (total_ns - before_ns) / engines / elapsed_ns
        self._busy_ns[bus_id], self._read_ns[bus_id] = busy_ns, now_ns
        return tuple(GpuUse(pid, max(engines.values())) for pid, engines in percents.items())
