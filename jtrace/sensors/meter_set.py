"""The meters, thermometers and clock rates of one trace."""

import os
import time
from typing import TYPE_CHECKING

from jtrace.model.settings import Settings
from jtrace.model.window import Window

if TYPE_CHECKING:
    from jtrace.sensors.condition_poller import ConditionPoller
    from jtrace.sensors.meter_command import Identity
    from jtrace.sensors.sampling import Sampler, Source

_SURVEY_S = 0.35
_FOLDERS = ("class/hwmon", "class/power_supply", "class/thermal", "devices/system/cpu/cpu0/cpufreq")


def _has_sensors(sysfs: str) -> bool:
    for folder in (f"{sysfs}/{name}" for name in _FOLDERS):
        names = os.listdir(folder) if os.access(f"{folder}/", os.R_OK) else ()
        if any(not name.startswith("cooling_device") for name in names):
            return True
    return False


class MeterSet:
    """It imports and starts nothing on a machine that has none. `user` runs a meter's command."""

    def __init__(self, settings: Settings, user: "Identity | None") -> None:
        self._samplers: list[Sampler] = []
        self._conditions: list[ConditionPoller] = []
        self._notes_given: set[str] = set()
        if settings.wall_meter:
            from jtrace.sensors.wall_meter import open_wall_meter

            self._sample(open_wall_meter(settings.wall_meter, user))
        # The machine's gauges have temperatures of their own, and no use for the rest.
        is_wanted = settings.energy != "off" and "machine" not in settings.gauges
        if is_wanted and _has_sensors(settings.sysfs):
            self._open_sysfs(settings.sysfs)

    def _sample(self, source: "Source") -> None:
        from jtrace.sensors.sampling import Sampler

        self._samplers.append(Sampler(source))

    def _open_sysfs(self, sysfs: str) -> None:
        from jtrace.sensors.battery import find_batteries
        from jtrace.sensors.condition_poller import poll_conditions
        from jtrace.sensors.hwmon import find_hwmon_meters

        for source in (*find_batteries(sysfs), *find_hwmon_meters(sysfs)):
            self._sample(source)
        self._conditions = poll_conditions(sysfs)

    def _wait(self, wait_s: float) -> None:
        deadline = time.monotonic() + wait_s
        for sampler in self._samplers:
            sampler.request()
        for sampler in self._samplers:
            sampler.wait(deadline - time.monotonic())
        for poller in self._conditions:
            poller.wait_for_first(deadline - time.monotonic())

    def fill(self, window: Window, last_wait_s: float = 0) -> Window:
        """Adds the readings since the last call. Only the last window should wait for more."""
        if not self._samplers and not self._conditions:
            return window
        if last_wait_s:
            self._wait(last_wait_s)
        tracks = [track for sampler in self._samplers for track in sampler.source.tracks]
        for track in tracks if last_wait_s else ():
            if why := track.pending_note:
                track.note(why)
        meters = tuple(track.take() for track in tracks)
        conditions = tuple(
            gauge
            for poller in self._conditions
            for gauge in poller.take(window.end_ns, is_last=last_wait_s > 0)
        )
        notes = [note for track in tracks for note in track.notes]
        notes += filter(None, (poller.note for poller in self._conditions))
        notes = [note for note in notes if note not in self._notes_given]
        self._notes_given.update(notes)
        return window._replace(meters=meters, conditions=conditions, notes=(*window.notes, *notes))

    def survey(self, wait_s: float) -> Window:
        """In place of a trace: a window that is just long enough for a counter to move."""
        start_ns = time.monotonic_ns()
        if self._samplers:
            time.sleep(_SURVEY_S)
        return self.fill(Window(start_ns, time.monotonic_ns()), wait_s)

    def close(self) -> None:
        for sampler in self._samplers:
            sampler.close()
        for poller in self._conditions:
            poller.close()
