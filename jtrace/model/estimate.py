"""Power for machines with no sensor: a straight line from idle to full load, for each CPU.

The figures are from Cloud Carbon Footprint (ccf-coefficients, Apache-2.0), which derives them
from SPECpower results for whole servers. docs/energy.md says how far to trust them.
"""

from collections.abc import Iterable, Mapping
from math import floor
from typing import NamedTuple

# The truth is taken to lie between the estimate divided and multiplied by this.
RANGE_FACTOR = 3

_GENERIC = "generic"
_IDLE_AND_FULL_WATTS = {
    "sandy-bridge": (2.21, 8.63),
    "ivy-bridge": (1.71, 5.56),
    "haswell": (1.86, 5.60),
    "broadwell": (0.71, 3.69),
    "skylake": (0.61, 4.10),
    "cascade-lake": (0.69, 4.06),
    "coffee-lake": (1.14, 5.42),
    "ice-lake": (0.77, 3.76),
    "sapphire-rapids": (1.04, 4.16),
    "emerald-rapids": (0.81, 4.48),
    "granite-rapids": (0.58, 2.53),
    "epyc-1": (0.85, 2.60),
    "epyc-2": (0.47, 1.69),
    "epyc-3": (0.46, 1.96),
    "epyc-4": (0.74, 2.28),
    _GENERIC: (0.77, 4.06),  # the medians of the above
}
_INTEL_FAMILY_6 = {
    "sandy-bridge": (0x2A, 0x2D),
    "ivy-bridge": (0x3A, 0x3E),
    "haswell": (0x3C, 0x3F, 0x45, 0x46),
    "broadwell": (0x3D, 0x47, 0x4F, 0x56),
    "skylake": (0x4E, 0x55, 0x5E),
    "coffee-lake": (0x9E,),
    "ice-lake": (0x6A, 0x6C),
    "sapphire-rapids": (0x8F,),
    "emerald-rapids": (0xCF,),
    "granite-rapids": (0xAD, 0xAE),
}


class PowerModel(NamedTuple):
    name: str
    idle_w: float
    full_w: float
    """Both are for one logical CPU."""

    def idle_uj(self, cpus: int, duration_ns: int) -> int:
        return round(self.idle_w * cpus * duration_ns / 1000)

    def work_uj(self, times_ns: Iterable[int]) -> list[int]:
        uj_per_ns = (self.full_w - self.idle_w) / 1000
        return [floor(time_ns * uj_per_ns + 0.5) for time_ns in times_ns]


def _architecture(vendor: str, family: int, model: int, stepping: int) -> str:
    if vendor == "GenuineIntel" and family == 6:
        if model == 0x55 and stepping >= 5:
            return "cascade-lake"
        return next((name for name, models in _INTEL_FAMILY_6.items() if model in models), _GENERIC)
    if vendor == "AuthenticAMD" and family == 0x17:
        return "epyc-1" if model < 0x30 else "epyc-2"
    if vendor == "AuthenticAMD" and family == 0x19:
        return "epyc-3" if model < 0x10 or 0x20 <= model < 0x60 else "epyc-4"
    return _GENERIC


def choose_power_model(cpuinfo: Mapping[str, str]) -> PowerModel:
    fields = (cpuinfo.get(key, "") for key in ("cpu family", "model", "stepping"))
    numbers = (int(field) if field.isdecimal() else 0 for field in fields)
    architecture = _architecture(cpuinfo.get("vendor_id", ""), *numbers)
    return PowerModel(f"ccf-linear/{architecture}", *_IDLE_AND_FULL_WATTS[architecture])
