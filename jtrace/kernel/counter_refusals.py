"""Why the kernel will not count an event for a thread, and what to do about it."""

import errno
import os

from jtrace.errors import JtraceError
from jtrace.kernel.counter_groups import on_core_pmu
from jtrace.kernel.event_names import parse_event
from jtrace.kernel.perf_events import (
    EXCLUDE_KERNEL,
    Encoding,
    needed_capability,
    open_thread_leader,
)
from jtrace.kernel.thread_events import USER_ONLY

NO_SUCH_COUNTER = (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EINVAL)


def _opens_for_user_space(name: str) -> bool:
    try:
        os.close(open_thread_leader(parse_event(name).excluding(USER_ONLY).encodings[0]))
    except OSError:
        return False
    return True


def _forbidden(name: str) -> JtraceError:
    if _opens_for_user_space("page-faults"):
        return JtraceError(
            f"{name} counts inside the kernel, which needs privilege",
            "run as root or with CAP_PERFMON, or set the sysctl kernel.perf_event_paranoid to 1",
        )
    return JtraceError(
        f"{name} needs perf_event_open, which is forbidden here",
        f"set the sysctl kernel.perf_event_paranoid to 2, or run with {needed_capability()}",
    )


def _missing(name: str, encoding: Encoding) -> JtraceError:
    if not on_core_pmu(encoding):
        if encoding.exclusions & EXCLUDE_KERNEL:
            remedy = "if its PMU cannot leave the kernel out, add the modifiers ukh and run as root"
        else:
            remedy = "choose an event that `perf stat` can count for one thread"
        return JtraceError(f"the kernel cannot count {name} for a thread", remedy)
    if _opens_for_user_space("cycles"):
        return JtraceError(
            f"this CPU's PMU has no {name} event", "choose one from `perf list hw cache pmu`"
        )
    return JtraceError(
        f"{name} needs hardware counters, and this machine has no PMU (most VMs hide it)",
        "use bare metal or a VM with a virtual PMU, or count a Software event such as TASK_CLOCK",
    )


def explain_refusal(name: str, encoding: Encoding, error: OSError) -> JtraceError:
    if error.errno in (errno.EACCES, errno.EPERM, errno.ENOSYS):
        return _forbidden(name)
    if error.errno in NO_SUCH_COUNTER:
        return _missing(name, encoding)
    if error.errno in (errno.EMFILE, errno.ENFILE):
        remedy = "close the counters that are no longer needed, or raise `ulimit -n`"
    else:
        remedy = "stop other programs that use the PMU, or choose another event"
    return JtraceError(f"the kernel refused to count {name} ({error.strerror})", remedy)
