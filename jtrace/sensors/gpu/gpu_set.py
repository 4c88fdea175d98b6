"""The GPUs of one trace."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from jtrace.errors import JtraceError
from jtrace.kernel.processes import process_folder
from jtrace.model.gpus import MAX_POLL_INTERVAL_S, Gpu
from jtrace.model.settings import Scope, Settings
from jtrace.model.window import Window
from jtrace.sensors.gpu.discovery import BRIEF_WAIT_S, LONG_WAIT_S, Discovery, Found, why_none

if TYPE_CHECKING:
    from jtrace.sensors.gpu.device import Device
    from jtrace.sensors.gpu.host_pids import HostPids
    from jtrace.sensors.gpu.poller import GpuPoller

# Twice for each step of a counter where there are phases to tell apart, else once.
_POLL_INTERVAL_S, _MACHINE_POLL_INTERVAL_S = 0.05, 0.1
_MAX_ENVIRONMENT_BYTES = 4 << 20


def _environment_of(pid: int) -> Mapping[str, str]:
    try:
        with open(f"{process_folder(pid)}/environ", "rb") as file:
            entries = os.fsdecode(file.read(_MAX_ENVIRONMENT_BYTES)).split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _shares_our_devices(pid: int) -> bool:
    try:
        return os.path.samefile(f"{process_folder(pid)}/root/dev", "/dev")
    except OSError:
        return False


class GpuSet:
    """Looks for GPUs from the moment it is made. Call `open` before anything else."""

    def __init__(
        self,
        settings: Settings,
        scope: Scope,
        environment: Mapping[str, str],
        *,
        shares_environment: bool,
    ) -> None:
        """`environment` is the target's if `shares_environment`. Else that is read from /proc."""
        self._environment = environment
        self._settings = settings
        self._scope = scope
        self._shares_environment = shares_environment
        self._sources = () if settings.gpus == () else tuple(settings.gpu_sources)
        self._discovery = Discovery(settings.sysfs, self._sources)
        self._pollers: list[GpuPoller] = []
        self._host_pids: HostPids | None = None
        self._notes_given: set[str] = set()

    def _choose(self, found: Found) -> "tuple[list[Device], list[str]]":
        names, pid = self._settings.gpus, self._scope.pid
        if names == ("all",) or not (names or found.devices):
            return found.devices, []
        if not found.devices:
            why = why_none(found, self._settings.sysfs, self._sources)
            raise JtraceError(f"a GPU is named, but {why.cause}", why.remedy)
        from jtrace.sensors.gpu.selection import named, visible

        if names:
            return named(found.devices, names), []
        if self._shares_environment:
            return visible(found.devices, self._environment)
        environment = _environment_of(pid) if pid else {}
        return visible(found.devices, environment, shares_our_devices=_shares_our_devices(pid))

    def open(self) -> tuple[tuple[Gpu, ...], list[str]]:
        """The GPUs that are read, and notes."""
        found = self._discovery.result(LONG_WAIT_S if self._settings.gpus else BRIEF_WAIT_S)
        devices, notes = self._choose(found)
        default_s = _MACHINE_POLL_INTERVAL_S if self._scope.kind == "all" else _POLL_INTERVAL_S
        default_s = min(default_s, self._settings.interval_s)
        for device in devices:
            from jtrace.sensors.gpu import poller

            source = "nvml" if device.gpu.source == "nvml" else "amdsmi"
            interval_s = self._settings.gpu_sources[source] or default_s
            self._pollers.append(poller.GpuPoller(device, min(interval_s, MAX_POLL_INTERVAL_S)))
        gpus = tuple(device.gpu for device in devices)
        if any(gpu.names_host_pids for gpu in gpus):
            from jtrace.sensors.gpu import host_pids

            self._host_pids = host_pids.HostPids()
        return gpus, [*(f"{problem}." for problem in found.problems), *notes]

    def catch_up(self, time_ns: int) -> None:
        """Waits a moment for readings that tell the energy up to that time."""
        for poller in self._pollers:
            poller.hurry(time_ns)
        for poller in self._pollers:
            poller.wait()

    def complete(self, window: Window) -> Window:
        """Adds the readings and the notes since the last call."""
        processes = [owner.process for owner in window.accounts.owners]
        notes: set[str] = set()
        for poller in self._pollers:
            poller.device.suggest(process.pid for process in processes if process.pid)
            notes.update(poller.device.problems.copy().values())
        notes -= self._notes_given
        self._notes_given |= notes
        return window._replace(
            gpu_readings=tuple(each for poller in self._pollers for each in poller.take()),
            host_pids=self._host_pids.of_new(processes) if self._host_pids else {},
            notes=(*window.notes, *sorted(notes)),
        )

    def close(self) -> None:
        for poller in self._pollers:
            poller.close()
