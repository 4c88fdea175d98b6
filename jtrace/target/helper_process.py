"""A fork of the tracer that does one job beside a launched command."""

import os
import signal
from collections.abc import Callable, Iterable


def fork_helper(work: Callable[[], None], kept_fds: Iterable[int]) -> int:
    """Returns its PID. It starts with every signal blocked, and keeps no other file open."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if pid := os.fork():
            return pid
        try:
            first = 0
            for fd in (*sorted(kept_fds), os.sysconf("SC_OPEN_MAX")):
                if first < fd:
                    os.closerange(first, fd)
                first = fd + 1
            work()
        finally:
            os._exit(0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
