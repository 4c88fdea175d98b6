"""Keeping chosen CPUs busy."""

import os
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


@contextmanager
def spinning(cpus: Iterable[int], limit_s: float) -> Iterator[None]:
    """The limit ends the spinners even if this process is killed."""
    pids = []
    try:
        for cpu in cpus:
            if not (pid := os.fork()):
                try:
                    os.closerange(0, os.sysconf("SC_OPEN_MAX"))
                    os.sched_setaffinity(0, {cpu})
                    end_s = time.monotonic() + limit_s
                    while time.monotonic() < end_s:
                        sum(range(10_000))
                finally:
                    os._exit(0)
            pids.append(pid)
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        for pid in pids:
            os.waitpid(pid, 0)
