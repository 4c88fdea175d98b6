"""What jtrace inherited from its caller, before Python and jtrace itself changed it.

A command inherits this, as it would have without jtrace.
"""

import os
import signal
from collections.abc import Iterable
from functools import cache

# Python ignores these before it runs any code. cli/launcher.c lists those that were so already.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
LAUNCHER_VARIABLE = "JTRACE_IGNORED_SIGNALS"


def initial_environment(pid: int | str = "self") -> dict[str, str]:
    """A process's variables at its exec. Python adds LC_CTYPE to its own in the C locale."""
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    environment: dict[str, str] = {}
    for name, equals, value in entries:
        if name and equals and name != LAUNCHER_VARIABLE:
            environment.setdefault(name, value)  # as getenv does, take the first
    return environment


@cache
def ignored_signals() -> frozenset[int]:
    """Those that the caller ignored. The first call must come before jtrace changes any."""
    by_launcher = os.environ.pop(LAUNCHER_VARIABLE, "").split()
    return frozenset(
        number
        for number in signal.valid_signals()
        if signal.getsignal(number) == signal.SIG_IGN
        and (number not in _IGNORED_BY_PYTHON or str(int(number)) in by_launcher)
    )


def restore_signals(mask: Iterable[int]) -> None:
    """Sets the caller's dispositions and mask again, just before an exec."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        wanted = signal.SIG_IGN if number in ignored_signals() else signal.SIG_DFL
        if signal.getsignal(number) != wanted:
            signal.signal(number, wanted)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
