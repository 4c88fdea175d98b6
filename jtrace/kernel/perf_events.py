"""Opening a perf counter on a CPU."""

import ctypes
import struct
from typing import NamedTuple

from jtrace.kernel.syscalls import syscall

TYPE_HARDWARE = 0
TYPE_SOFTWARE = 1
TYPE_TRACEPOINT = 2
TYPE_CACHE = 3
TYPE_RAW = 4

EXCLUDE_USER = 1 << 4
EXCLUDE_KERNEL = 1 << 5
EXCLUDE_HYPERVISOR = 1 << 6

_ATTRIBUTES = struct.Struct("IIQ24xQ8xQQ")
_FD_CLOEXEC = 8


class Encoding(NamedTuple):
    type: int
    config: int
    config1: int = 0
    config2: int = 0
    exclusions: int = 0
    cpus: frozenset[int] | None = None
    """The CPUs that this encoding is for; None for all."""


def open_on_cpu(encoding: Encoding, cpu: int) -> int:
    """Counts everything on that CPU from now on."""
    kind, config, config1, config2, exclusions, _ = encoding
    packed = _ATTRIBUTES.pack(kind, _ATTRIBUTES.size, config, exclusions, config1, config2)
    attributes = ctypes.create_string_buffer(packed)
    return syscall("perf_event_open", ctypes.addressof(attributes), -1, cpu, -1, _FD_CLOEXEC)
