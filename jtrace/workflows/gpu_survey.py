"""What `doctor` says of GPUs, from a brief look at each."""

import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from jtrace.errors import JtraceError
from jtrace.model.gpus import NOMINAL_RESOLUTION_S, GpuReading
from jtrace.sensors.gpu.device import Device
from jtrace.sensors.gpu.discovery import LONG_WAIT_S, Discovery, why_none
from jtrace.sensors.gpu.poller import GpuPoller

_SOURCES = ("nvml", "amdsmi")
_LOOK_S, _POLL_INTERVAL_S = 0.6, 0.01


def _sensor(readings: Sequence[GpuReading]) -> str | None:
    counts = [reading for reading in readings if reading.counter_uj is not None]
    steps_ns = [b.time_ns for a, b in pairwise(counts) if a.counter_uj != b.counter_uj]
    if len(steps_ns) > 1:
        step_ms = median(b - a for a, b in pairwise(steps_ns)) / 1e6
        resolution_s = max(NOMINAL_RESOLUTION_S, round(step_ms / 1000, 1))
        return f"energy counter, resolution {resolution_s:g} s"
    if steps_ns:
        return f"energy counter, resolution over {_LOOK_S / 2:g} s"
    if any(reading.power_uw is not None for reading in readings):
        frozen = " (its counter stands still)" * bool(counts)
        return f"integrated power{frozen}, resolution {NOMINAL_RESOLUTION_S:g} s"
    return None


def _describe(device: Device, readings: Sequence[GpuReading]) -> str | JtraceError:
    gpu, problems = device.gpu, list(device.problems.copy().values())
    title, sensor = f"{gpu.name} ({gpu.uuid}) through {gpu.source}", _sensor(readings)
    if sensor is None:
        cause = " ".join([f"{title} tells neither energy nor power.", *problems]).removesuffix(".")
        return JtraceError(cause, "see whether its maker's tool shows its power")
    scope = (
        "the whole chip, which overlaps the CPU total (not counted)"
        if gpu.includes_cpu
        else "the whole board, outside the CPU total"
    )
    return ". ".join([f"{title}: {scope}; {sensor}", *problems])


def survey_gpus(sysfs: str) -> Iterator[tuple[str, str | JtraceError]]:
    """For each GPU or lack: a name, and what it offers or why it does not."""
    found = Discovery(sysfs, _SOURCES).result(LONG_WAIT_S)
    if not (found.devices or found.problems):
        yield "GPUs", why_none(found, sysfs, _SOURCES)
    yield from (("GPUs", problem) for problem in found.problems)
    pollers = [GpuPoller(device, _POLL_INTERVAL_S) for device in found.devices]
    time.sleep(_LOOK_S if pollers else 0)
    for poller in pollers:
        poller.close()
    for poller in pollers:
        yield poller.device.gpu.label, _describe(poller.device, poller.take())
