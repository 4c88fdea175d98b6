"""Upsetting a tracer that a test has started."""

import signal
from contextlib import contextmanager

import psutil

from .running import wait_until


def _states(pid):
    return {psutil.Process(thread.id).status() for thread in psutil.Process(pid).threads()}


def is_stopped(pid):
    return _states(pid) == {psutil.STATUS_STOPPED}


def is_asleep(pid):
    return _states(pid) == {psutil.STATUS_SLEEPING}


@contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: is_stopped(process.pid))
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def sampling_process(tracer):
    children = psutil.Process(tracer.pid).children()
    (found,) = (child for child in children if "stacks.service" in " ".join(child.cmdline()))
    return found
