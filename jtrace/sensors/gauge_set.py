"""The gauges of one trace."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from jtrace.model.accounts import Owner
from jtrace.model.settings import GaugeGroup, Scope, Settings
from jtrace.model.window import Gauge
from jtrace.sensors.members import Members
from jtrace.sensors.protocol import GaugeSensor

if TYPE_CHECKING:
    from jtrace.sensors.polling import Poller


class GaugeSet:
    def __init__(self, settings: Settings, scope: Scope) -> None:
        self._members = Members(scope) if "procfs" in settings.gauges else None
        self._pollers: list[Poller] = []
        self._notes_given: set[str] = set()
        for group, interval_s in settings.gauges.items():
            from jtrace.sensors import polling

            for name, sensor in self._open(group, settings, scope):
                self._pollers.append(polling.Poller(name, sensor, interval_s))

    def _open(
        self, group: GaugeGroup, settings: Settings, scope: Scope
    ) -> Iterator[tuple[str, GaugeSensor]]:
        # On use: most traces have no gauges.
        from jtrace.sensors.cgroup_usage import CgroupUsage, folders_of
        from jtrace.sensors.machine_load import MachineLoad
        from jtrace.sensors.process_memory import ProportionalMemory, ResidentMemory
        from jtrace.sensors.temperatures import find_thermometers

        if group == "machine":
            yield "the machine's load", MachineLoad()
            for thermometer in find_thermometers(settings.sysfs):
                yield f"{thermometer.name}'s temperature", thermometer
        elif group == "cgroups":
            yield "the cgroup's files", CgroupUsage(folders_of(scope))
        elif self._members:
            yield "the processes' memory", ResidentMemory(self._members)
            yield "the processes' PSS", ProportionalMemory(self._members)

    def target_began(self) -> None:
        if self._members and not self._members.have_begun:
            self._members.have_begun = True
            for poller in self._pollers:
                poller.request(is_urgent=True)

    def follow(self, owners: Iterable[Owner]) -> None:
        if self._members:
            self._members.follow(owners)

    def refresh(self, wait_s: float) -> None:
        """Asks for a reading of each. One that takes longer than `wait_s` is taken later."""
        deadline = time.monotonic() + wait_s
        for poller in self._pollers:
            poller.request(is_urgent=wait_s > 0)
        for poller in self._pollers if wait_s else ():
            poller.wait(deadline - time.monotonic())

    def take(self) -> tuple[tuple[Gauge, ...], list[str]]:
        """The readings and the notes since the last call."""
        notes = {poller.note for poller in self._pollers if poller.note} - self._notes_given
        self._notes_given |= notes
        return tuple(gauge for poller in self._pollers for gauge in poller.take()), sorted(notes)

    def close(self) -> None:
        for poller in self._pollers:
            poller.close()
