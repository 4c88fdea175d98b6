"""AMD GPUs: amdsmi's energy counter where there is one, and sysfs for the rest."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from jtrace.errors import JtraceError
from jtrace.model.gpus import Gpu, GpuReading, GpuUse
from jtrace.sensors.gpu.amd_cards import Card
from jtrace.sensors.gpu.amd_smi import SmiHandle, open_handles
from jtrace.sensors.gpu.device import Placement, method_of
from jtrace.sensors.gpu.drm_clients import DrmClients

# Its sensor covers the CPU cores too, yet it has none of the other marks of an APU.
_INSTINCT_APU = "MI300A"


class AmdDevice:
    def __init__(
        self, bus_id: str, card: Card | None, smi: SmiHandle | None, clients: DrmClients
    ) -> None:
        self._card, self._smi, self._clients = card, smi, clients
        self.placement = Placement(bus_id)
        self.problems: dict[str, str] = {}
        name = (smi and smi.name()) or (card and card.name) or "AMD GPU"
        self.gpu = Gpu(
            (card and card.uuid) or (smi and smi.uuid()) or f"amdgpu-{bus_id}",
            0,
            name,
            "amdsmi" if smi else "hwmon",
            None,
            (card.number("mem_info_vram_total") if card else None)
            or (smi.vram_bytes("vram_total") if smi else None),
            includes_cpu=bool(card and card.is_apu) or _INSTINCT_APU in name,
        )
        self.gpu = self.gpu._replace(method=method_of(self.read()))

    def read(self) -> GpuReading:
        card, smi = self._card, self._smi
        reading = GpuReading(self.gpu.uuid, time.monotonic_ns())
        if card and card.is_asleep:  # the kernel has cut its power, and a reading would wake it
            return reading._replace(power_uw=0, use_percent=0)
        if smi:
            reading = reading._replace(counter_uj=smi.counter_uj(), time_ns=time.monotonic_ns())
        if card:
            reading = reading._replace(
                # The second die of a board reads zero: the first has the power of both.
                power_uw=card.power_uw() or None,
                use_percent=card.number("gpu_busy_percent"),
                vram_bytes=card.number("mem_info_vram_used"),
                celsius=card.celsius(),
            )
        if smi and reading.power_uw is None:
            reading = reading._replace(power_uw=smi.power_uw())
        if smi and reading.use_percent is None:
            reading = reading._replace(use_percent=smi.use_percent())
        if smi and reading.vram_bytes is None:
            reading = reading._replace(vram_bytes=smi.vram_bytes("vram_used"))
        return reading

    def users(self) -> tuple[GpuUse, ...]:
        return self._clients.users(self.placement.bus_id)

    def suggest(self, pids: Iterable[int]) -> None:
        self._clients.suggest(pids)


def open_devices(
    sysfs: str,
    cards: Sequence[Card],
    amdsmi: Any,
    problems: list[JtraceError],
) -> list[AmdDevice]:
    def note(why: str) -> None:
        if cards:
            cause = f"amdsmi failed ({why}), so AMD GPUs are read through hwmon"
            problems.append(JtraceError(cause, "see whether amd-smi works"))

    handles = open_handles(amdsmi, note) if amdsmi else {}
    by_bus_id = {card.bus_id: card for card in cards}
    clients = DrmClients(sysfs)
    return [
        AmdDevice(bus_id, by_bus_id.get(bus_id), handles.get(bus_id), clients)
        for bus_id in sorted({*by_bus_id, *handles})
    ]
