"""Finding the GPUs. Each maker's driver is asked in a thread of its own, as it may hang."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from importlib import util
from typing import TYPE_CHECKING, NamedTuple

from jtrace.errors import JtraceError

if TYPE_CHECKING:
    from jtrace.sensors.gpu.device import Device

NVML_LIBRARY = "libnvidia-ml.so.1"
# Without persistence mode, NVML takes seconds to start on a large machine.
BRIEF_WAIT_S, LONG_WAIT_S = 3.0, 20.0

_Opener = Callable[[list[JtraceError]], Sequence["Device"]]


class Found(NamedTuple):
    devices: "list[Device]"
    problems: list[JtraceError]


def _open_nvidia(problems: list[JtraceError]) -> Sequence["Device"]:
    if not util.find_spec("pynvml"):
        cause = "NVIDIA GPUs cannot be read without pynvml"
        problems.append(JtraceError(cause, "run: pip install nvidia-ml-py"))
        return []
    from jtrace.sensors.gpu.nvml import open_devices

    return open_devices(problems)


def _nvidia_opener() -> _Opener | None:
    with suppress(OSError):
        ctypes.CDLL(NVML_LIBRARY)
        return _open_nvidia
    return None


def _amd_opener(sysfs: str) -> _Opener | None:
    if not (os.path.isdir(f"{sysfs}/class/drm") or util.find_spec("amdsmi")):
        return None
    from jtrace.sensors.gpu.amd_cards import find_cards
    from jtrace.sensors.gpu.amd_smi import import_amdsmi

    cards, amdsmi = find_cards(sysfs), import_amdsmi()
    if not (cards or amdsmi):
        return None
    from jtrace.sensors.gpu.amd import open_devices

    return lambda problems: open_devices(sysfs, cards, amdsmi, problems)


class _Search(threading.Thread):
    def __init__(self, maker: str, opener: _Opener) -> None:
        super().__init__(name="jtrace-gpu-search", daemon=True)
        self.maker = maker
        self._opener = opener
        self.found = Found([], [])

    def run(self) -> None:
        try:
            self.found.devices.extend(self._opener(self.found.problems))
        except Exception as error:  # the trace goes on, and says what it lacks
            cause = f"{self.maker} GPUs cannot be read ({type(error).__name__}: {error})"
            self.found.problems.append(JtraceError(cause, "update the driver and its library"))


class Discovery:
    """Begins as it is made. `sources` has "nvml", "amdsmi" or both."""

    def __init__(self, sysfs: str, sources: Collection[str]) -> None:
        self._started_s = time.monotonic()
        openers = {
            "NVIDIA": _nvidia_opener() if "nvml" in sources else None,
            "AMD": _amd_opener(sysfs) if "amdsmi" in sources else None,
        }
        self._searches = [_Search(maker, opener) for maker, opener in openers.items() if opener]
        for search in self._searches:
            search.start()

    def result(self, wait_s: float) -> Found:
        found = Found([], [])
        for search in self._searches:
            search.join(max(0, self._started_s + wait_s - time.monotonic()))
            if search.is_alive():
                cause = f"{search.maker} GPUs cannot be read: no answer came in {wait_s:g} s"
                remedy = "name them with --gpus to wait longer, or check the driver"
                found.problems.append(
                    JtraceError(cause, remedy if wait_s < LONG_WAIT_S else "check the driver")
                )
                continue
            found.problems.extend(search.found.problems)
            for device in search.found.devices:
                _add(found.devices, device)
        return found


def _add(devices: "list[Device]", device: "Device") -> None:
    gpu = device.gpu
    if gpu.source != "nvml":
        gpu = gpu._replace(number=devices[-1].gpu.number + 1 if devices else 0)
    if any(other.gpu.uuid == gpu.uuid for other in devices):  # two dies with one serial number
        gpu = gpu._replace(uuid=f"{gpu.uuid}-{gpu.number}")
    device.gpu = gpu
    devices.append(device)


def why_none(found: Found, sysfs: str, sources: Collection[str]) -> JtraceError:
    if found.problems:
        return found.problems[0]
    causes = {
        "nvml": "NVML lists no GPU" if _nvidia_opener() else f"{NVML_LIBRARY} does not load",
        "amdsmi": f"{sysfs}/class/drm has no amdgpu card",
    }
    if not sources:
        return JtraceError("no source of GPUs is in use", "see what `jtrace doctor` says of them")
    return JtraceError(
        f"no GPU was found: {', and '.join(causes[source] for source in sources)}",
        "install the GPU's driver; in a container, pass the GPU in",
    )
