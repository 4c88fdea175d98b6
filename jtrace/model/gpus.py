"""GPUs, their raw readings, and what a report says of them."""

from typing import Literal, NamedTuple

GpuSource = Literal["nvml", "amdsmi", "hwmon"]
GpuMethod = Literal["counter", "power"]

# Drivers refresh energy and power about this often.
NOMINAL_RESOLUTION_S = 0.1
# The model takes a sensor that is silent for much longer than this to have failed.
MAX_POLL_INTERVAL_S = 1.0


class Gpu(NamedTuple):
    uuid: str
    number: int
    """NVML's index. AMD's GPUs follow NVIDIA's, in the order of the bus."""
    name: str
    source: GpuSource
    method: GpuMethod | None
    """None if it tells neither energy nor power."""
    vram_total_bytes: int | None = None
    includes_cpu: bool = False
    """An APU's sensor covers the whole chip."""
    names_host_pids: bool = False
    """Its users' PIDs are not of the tracer's namespace, or not surely so."""

    @property
    def is_counted(self) -> bool:
        return self.method is not None and not self.includes_cpu

    @property
    def label(self) -> str:
        return f"GPU {self.number}"


class GpuUse(NamedTuple):
    pid: int | None
    """None for use whose owner is unknown."""
    percent: float


class GpuReading(NamedTuple):
    """A figure that could not be read is None."""

    uuid: str
    time_ns: int
    counter_uj: int | None = None
    power_uw: int | None = None
    use_percent: int | None = None
    vram_bytes: int | None = None
    celsius: float | None = None
    users: tuple[GpuUse, ...] | None = None
    """Empty also where the driver has no news yet."""
    users_since_ns: int = 0


class GpuRow(NamedTuple):
    gpu: Gpu
    method: GpuMethod | Literal["mixed"] | None
    resolution_s: float
    covered_s: float
    """The time that the joules cover. They lag, so one interval's is not its wall time."""
    board_j: float | None
    idle_j: float | None
    target_j: float | None
    others_j: float | None
    unattributed_j: float | None
    use_percent: float | None
    peak_vram_bytes: int | None
    peak_celsius: float | None


class PhaseGpu(NamedTuple):
    board_energy_j: float | None
    shared: bool | None
    """Whether a process outside the target used the GPU."""
    below_resolution: bool
