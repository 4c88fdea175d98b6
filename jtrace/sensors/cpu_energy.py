"""The one sensor whose joules are shared out. The others would show the same energy again."""

from jtrace.errors import JtraceError
from jtrace.sensors.hwmon_sockets import find_hwmon_sockets
from jtrace.sensors.power_pmu import PowerPmu
from jtrace.sensors.powercap import Powercap
from jtrace.sensors.protocol import EnergySensor


def _open_rapl(sysfs: str) -> EnergySensor:
    try:
        return Powercap(sysfs)
    except JtraceError as first:
        try:
            return PowerPmu(sysfs)
        except FileNotFoundError:
            raise first from None
        except OSError as error:
            remedy = "run jtrace under sudo" if isinstance(error, PermissionError) else first.remedy
            cause = f"{first.cause}, and perf's power PMU fails too ({error.strerror})"
            raise JtraceError(cause, remedy) from error


def open_cpu_sensor(sysfs: str) -> EnergySensor:
    """Else raises JtraceError, with the cause."""
    try:
        return _open_rapl(sysfs)
    except JtraceError:
        if sockets := find_hwmon_sockets(sysfs):
            return sockets
        raise
