"""RAPL, by whichever of its two interfaces can be read."""

from jtrace.errors import JtraceError
from jtrace.sensors.power_pmu import PowerPmu
from jtrace.sensors.powercap import Powercap
from jtrace.sensors.protocol import EnergySensor


def open_rapl(sysfs: str) -> EnergySensor:
    """One or the other, as they show the same counters. Else raises JtraceError with the cause."""
    try:
        return Powercap(sysfs)
    except JtraceError as powercap_error:
        try:
            return PowerPmu(sysfs)
        except FileNotFoundError:
            raise powercap_error from None
        except OSError as error:
            raise JtraceError(
                f"{powercap_error.cause}, and perf's power PMU fails too ({error.strerror})",
                "run jtrace under sudo"
                if isinstance(error, PermissionError)
                else powercap_error.remedy,
            ) from error
