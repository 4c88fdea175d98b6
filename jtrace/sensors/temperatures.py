"""The hottest sensor of each hwmon device."""

import re
from collections import Counter
from glob import escape, glob

from jtrace.kernel.topology import read_text
from jtrace.model.gauges import CELSIUS_PREFIX


class Temperatures:
    def __init__(self, sysfs: str) -> None:
        self._inputs: dict[str, list[str]] = {}
        seen: Counter[str] = Counter()
        for folder in sorted(glob(f"{escape(sysfs)}/class/hwmon/*"), key=lambda f: (len(f), f)):
            name = read_text(f"{folder}/name")
            if name and (inputs := glob(f"{escape(folder)}/temp*_input")):
                seen[name] += 1
                self._inputs[name if seen[name] == 1 else f"{name}#{seen[name]}"] = inputs

    def read(self) -> dict[str, float]:
        values = {}
        for device, paths in self._inputs.items():
            texts = (read_text(path) or "" for path in paths)
            if millidegrees := [int(text) for text in texts if re.fullmatch(r"-?\d{1,7}", text)]:
                values[CELSIUS_PREFIX + device] = max(millidegrees) / 1000
        return values
