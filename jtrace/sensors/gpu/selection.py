"""Which GPUs a trace reads."""

from collections.abc import Mapping, Sequence

from jtrace.errors import JtraceError
from jtrace.sensors.gpu.device import Device

_VARIABLE = "CUDA_VISIBLE_DEVICES"


def _by_uuid(devices: Sequence[Device], start: str) -> list[Device]:
    """A MIG instance stands for its board."""
    if start.startswith("MIG-GPU-"):  # older drivers' form: MIG-GPU-<board>/<instance>/<slice>
        start = start.removeprefix("MIG-").partition("/")[0]
    start = start.lower()
    exact = [device for device in devices if device.gpu.uuid.lower() == start]
    return exact or [
        device
        for device in devices
        for uuids in [(device.gpu.uuid, *device.placement.instance_uuids)]
        if start and any(uuid.lower().startswith(start) for uuid in uuids)
    ]


def _is_index(word: str) -> bool:
    return word.isascii() and word.isdecimal() and len(word) < 5


def named(devices: Sequence[Device], names: Sequence[str]) -> list[Device]:
    chosen = []
    for name in names:
        matches = (
            [device for device in devices if device.gpu.number == int(name)]
            if _is_index(name)
            else _by_uuid(devices, name)
        )
        if len(matches) != 1:
            there = ", ".join(f"{device.gpu.number} ({device.gpu.uuid})" for device in devices)
            cause = (
                f"{name!r} begins several GPUs' UUIDs" if matches else f"there is no GPU {name!r}"
            )
            raise JtraceError(cause, f"choose from {there}")
        chosen += matches
    return [device for device in devices if device in chosen]


def visible(
    devices: Sequence[Device], environment: Mapping[str, str], *, shares_our_devices: bool = True
) -> tuple[list[Device], list[str]]:
    """Those that CUDA shows a program with that environment, and AMD's; and notes."""
    nvidia = [device for device in devices if device.gpu.source == "nvml"]
    if _VARIABLE not in environment or not nvidia:
        return list(devices), []
    # CUDA puts the fastest model first, by a measure of its own, and equals in the bus's order.
    in_order = sorted(nvidia, key=lambda device: device.placement.bus_id)
    is_order_known = shares_our_devices and (
        environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or len({device.placement.model_id for device in nvidia}) == 1
    )
    chosen = []
    for word in map(str.strip, environment[_VARIABLE].split(",")):
        if _is_index(word) and not is_order_known:
            return list(devices), [
                f"The indexes in {_VARIABLE} need not be NVML's, with GPUs of several models or in "
                "a container, so every GPU is read. Give UUIDs there, or use --gpus."
            ]
        matches = in_order[int(word) :][:1] if _is_index(word) else _by_uuid(nvidia, word)
        if len(matches) != 1:  # CUDA ignores the rest, too
            break
        chosen += matches
    notes = [] if chosen else [f"{_VARIABLE} hides every NVIDIA GPU; `--gpus all` reads them."]
    return [device for device in devices if device in chosen or device not in nvidia], notes
