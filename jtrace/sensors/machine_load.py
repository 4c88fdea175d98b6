"""How busy each CPU has been, and how much memory is in use."""

from jtrace.kernel.cpu_times import read_cpu_ticks
from jtrace.model.gauges import BUSY_TICKS_PREFIX, IDLE_TICKS_PREFIX, RAM_USED


class MachineLoad:
    def __init__(self) -> None:
        import psutil

        self._virtual_memory = psutil.virtual_memory

    def read(self) -> dict[str, int]:
        values = {}
        for cpu, ticks in read_cpu_ticks()[1].items():
            values[f"{BUSY_TICKS_PREFIX}{cpu}"] = ticks.busy + ticks.stolen
            values[f"{IDLE_TICKS_PREFIX}{cpu}"] = ticks.idle
        return values | {RAM_USED: self._virtual_memory().used}
