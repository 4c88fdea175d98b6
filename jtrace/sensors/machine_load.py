"""How busy each CPU has been, and how much memory is in use."""

from jtrace.model.gauges import BUSY_TICKS_PREFIX, IDLE_TICKS_PREFIX, RAM_USED


class MachineLoad:
    def __init__(self) -> None:
        import psutil

        self._virtual_memory = psutil.virtual_memory

    def read(self) -> dict[str, int]:
        values = {}
        # psutil leaves out the CPUs' numbers, which matter once one goes offline.
        with open("/proc/stat") as lines:
            for line in lines:
                name, *fields = line.split(maxsplit=9)
                if not name.startswith("cpu"):
                    break
                if cpu := name.removeprefix("cpu"):
                    user, nice, system, idle, iowait, irq, softirq, steal = map(int, fields[:8])
                    values[BUSY_TICKS_PREFIX + cpu] = user + nice + system + irq + softirq + steal
                    values[IDLE_TICKS_PREFIX + cpu] = idle + iowait
        return values | {RAM_USED: self._virtual_memory().used}
