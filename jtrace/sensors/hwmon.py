"""Power and energy channels of hwmon: ARM servers and boards, ACPI meters, power supplies."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from jtrace.kernel.files import entries
from jtrace.model.meters import MAX_WATTS, Meter
from jtrace.sensors.attributes import UniqueNames, read_integer, read_label
from jtrace.sensors.sampling import Source, Track

_INTERVAL_S = 0.1
_ACPI_METER = "power_meter"
_GRAPHICS_DRIVERS = ("i915", "xe", "nouveau", "radeon")
_LONGEST_UPDATE_MS = 3_600_000


class Device(NamedTuple):
    name: str
    """The driver's word for it, which several devices may share."""
    folder: str
    files: Sequence[str]


class Channel(NamedTuple):
    device: str
    label: str
    """The driver's or the firmware's; else like `power1`."""
    kind: Literal["power", "energy"]
    path: str
    millivolts_path: str | None = None
    """Set where the chip gives no power itself, and `path` holds milliamperes."""

    def read(self) -> int | None:
        """Microwatts, or a running total of microjoules whose range is unknown. May be slow."""
        value = read_integer(self.path)
        if value is not None and self.millivolts_path:
            millivolts = read_integer(self.millivolts_path)
            value = None if millivolts is None else value * millivolts
        if value is None or value < 0 or (self.kind == "power" and value > MAX_WATTS * 1e6):
            return None
        # Firmware with no meter behind its table says 0, which no running machine draws.
        return None if self.device == _ACPI_METER and not value else value


def find_devices(sysfs: str) -> Iterator[Device]:
    for entry in entries(f"{sysfs}/class/hwmon"):
        # Older drivers, ACPI's among them, keep their files with the parent device.
        for folder in (f"{sysfs}/class/hwmon/{entry}", f"{sysfs}/class/hwmon/{entry}/device"):
            files = entries(folder)
            if any(file.endswith(("_input", "_average")) for file in files):
                name = read_label(f"{sysfs}/class/hwmon/{entry}/name")
                yield Device(name or read_label(f"{folder}/name") or entry, folder, files)
                break


def is_asleep(folder: str) -> bool:
    """A reading would wake the device, and so cost the energy that is being measured."""
    return read_label(f"{folder}/device/power/runtime_status") == "suspended"


def sleeps_when_unused(folder: str) -> bool:
    """Whether the kernel suspends the device after a delay, which each reading would restart."""
    power = f"{folder}/device/power"
    has_delay = read_label(f"{power}/autosuspend_delay_ms").isdecimal()
    return has_delay and read_label(f"{power}/control") == "auto"


def _channels_of(device: Device) -> Iterator[Channel]:
    name, folder, files = device

    def label(stem: str) -> str:
        labels = (f"{stem}_{end}" for end in ("label", "oem_info"))
        return next(filter(None, (read_label(f"{folder}/{f}") for f in labels if f in files)), stem)

    for file in files:
        stem, _, end = file.partition("_")
        path = f"{folder}/{file}"
        if re.fullmatch(r"energy\d+_input", file):
            yield Channel(name, label(stem), "energy", path)
        elif re.fullmatch(r"power\d+_(input|average)", file):
            if end == "input" or f"{stem}_input" not in files:
                yield Channel(name, label(stem), "power", path)
        elif name == "ina3221" and re.fullmatch(r"curr[123]_input", file):
            rail = stem.replace("curr", "in")
            yield Channel(name, label(rail), "power", path, f"{folder}/{rail}_input")


def find_channels(sysfs: str) -> list[Channel]:
    """All but those of AMD GPUs and of batteries and chargers. It reads no value."""
    # The kernel mirrors each power supply in hwmon, where a charging battery looks like a load.
    supplies = {name.replace("-", "_") for name in entries(f"{sysfs}/class/power_supply")}
    return [
        channel
        for device in find_devices(sysfs)
        if device.name != "amdgpu" and device.name.replace("-", "_") not in supplies
        for channel in _channels_of(device)
    ]


def _scope(channel: Channel) -> str:
    if channel.device in _GRAPHICS_DRIVERS:
        return "a graphics card, or a part of it"
    if not re.fullmatch(r"(power|energy|in)\d+", channel.label):
        return f"what {channel.device} calls {channel.label!r}"
    if channel.device == _ACPI_METER:
        return "what the firmware meters, usually the whole machine"
    return f"an unnamed rail of {channel.device}"


def _worth_listing(channels: Sequence[Channel]) -> list[Channel]:
    """Of one device: a counter beats the same rail's power, and single cores are too many."""
    counted = {channel.label for channel in channels if channel.kind == "energy"}
    return [
        channel
        for channel in channels
        if (channel.kind == "energy" or channel.label not in counted)
        and not re.fullmatch(r"Ecore\d+", channel.label)
    ]


def _update_interval_s(channel: Channel) -> float:
    paths = (f"{channel.path}_interval", f"{os.path.dirname(channel.path)}/update_interval")
    stated_ms = [ms for ms in map(read_integer, paths) if ms and 0 < ms <= _LONGEST_UPDATE_MS]
    return max([_INTERVAL_S, *(ms / 1000 for ms in stated_ms)])


class HwmonDevice(Source):
    interval_s = _INTERVAL_S

    def __init__(self, name: str, channels: Sequence[Channel]) -> None:
        labels = UniqueNames()
        self._channels = channels
        self.tracks = [
            Track(Meter(f"{name}/{labels.take(c.label)}", "hwmon", _scope(c), _INTERVAL_S))
            for c in channels
        ]
        self._knows_its_pace = False

    def _learn_pace(self) -> None:
        for channel, track in zip(self._channels, self.tracks, strict=True):
            track.finest_resolution_s = _update_interval_s(channel)
        finest_s = min(track.finest_resolution_s for track in self.tracks)
        self.interval_s = min(1.0, max(_INTERVAL_S, finest_s / 2))
        self._knows_its_pace = True

    def read(self) -> None:
        if is_asleep(os.path.dirname(self._channels[0].path)):
            for track in self.tracks:
                track.fail("was not read while its device slept")
            return
        if not self._knows_its_pace:
            self._learn_pace()
        for channel, track in zip(self._channels, self.tracks, strict=True):
            value = channel.read()
            if value is None:
                track.fail("gave no plausible number")
            elif channel.kind == "energy":
                track.add_total(time.monotonic_ns(), value)
            else:
                track.add_power(time.monotonic_ns(), value)


def find_hwmon_meters(sysfs: str) -> Iterator[HwmonDevice]:
    names = UniqueNames()
    for _, group in groupby(find_channels(sysfs), key=lambda c: os.path.dirname(c.path)):
        if channels := _worth_listing(list(group)):
            yield HwmonDevice(names.take(channels[0].device), channels)
