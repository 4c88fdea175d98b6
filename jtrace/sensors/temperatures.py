"""The hottest sensor of each hwmon device, and the thermal zones that hwmon lacks."""

import re
from collections.abc import Iterator, Sequence

from jtrace.kernel.files import entries
from jtrace.model.gauges import CELSIUS_PREFIX
from jtrace.sensors.attributes import UniqueNames, read_integer, read_label
from jtrace.sensors.hwmon import find_devices, is_asleep, sleeps_when_unused

# Inputs with nothing wired to them read -128, 127 or the like.
_PLAUSIBLE_MILLIDEGREES = range(-60_000, 127_000)
# Drives and wireless cards must be sent a command, which keeps them out of their low-power states.
# Dell's firmware stops every CPU while it answers.
_DISTURBED_BY_READING = re.compile(r"drivetemp|nvme|ufs|iwlwifi|ath1\dk|mt792\d|dell_smm")


class Thermometer:
    def __init__(self, name: str, folder: str, files: Sequence[str]) -> None:
        self.name = name
        self._folder = folder
        self._files = files

    def read(self) -> dict[str, float]:
        if is_asleep(self._folder):
            return {}
        values = (read_integer(f"{self._folder}/{file}") for file in self._files)
        known = [
            value for value in values if value is not None and value in _PLAUSIBLE_MILLIDEGREES
        ]
        return {CELSIUS_PREFIX + self.name: max(known) / 1000} if known else {}


def _is_disturbed(name: str, folder: str) -> bool:
    return bool(_DISTURBED_BY_READING.match(name)) or sleeps_when_unused(folder)


def find_thermometers(sysfs: str) -> Iterator[Thermometer]:
    names, in_hwmon = UniqueNames(), set()
    for name, folder, files in find_devices(sysfs):
        inputs = [file for file in files if re.fullmatch(r"temp\d+_input", file)]
        if inputs:
            in_hwmon.add(name)
        if inputs and not _is_disturbed(name, folder):
            yield Thermometer(names.take(name), folder, inputs)
    for entry in entries(f"{sysfs}/class/thermal"):
        folder = f"{sysfs}/class/thermal/{entry}"
        name = read_label(f"{folder}/type") if entry.startswith("thermal_zone") else ""
        if name and name.replace("-", "_") not in in_hwmon and not _is_disturbed(name, folder):
            yield Thermometer(names.take(name), folder, ["temp"])
