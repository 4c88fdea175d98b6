"""The limit on open files. Many readers take a failed open for a missing file, so none may fail."""

import functools
import os
import resource

from jtrace.errors import JtraceError

RESERVE = 16
"""For all that a trace opens in passing."""
FOR_A_TRACE = 96
REMEDY = "raise the limit on open files (ulimit -n)"


def room() -> int:
    """How many more files can be opened, beside the reserve."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        return limit - len(os.listdir("/proc/self/fd")) - RESERVE
    except FileNotFoundError:  # without /proc, there is no telling
        return limit - RESERVE
    except OSError:
        return 0


def has_room(files: int) -> bool:
    return files <= room()


@functools.cache
def raise_limit() -> None:
    """Takes all that the hard limit allows. A command that is forked later gets the old limit."""
    limits = _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    os.register_at_fork(after_in_child=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits))


def too_few() -> JtraceError:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return JtraceError(f"the limit of {limit} open files leaves jtrace too few", REMEDY)


def require_room(files: int) -> None:
    if not has_room(files):
        raise too_few()
