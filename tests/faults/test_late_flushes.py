"""A tracer that is held up as it closes a window, as it is on a machine with no CPU to spare."""

import os
import time
from contextlib import closing

import pytest

from jtrace.collect.bpf import ledger
from jtrace.model.accounts import CPU
from jtrace.model.settings import Settings
from jtrace.target.launch import LaunchedCommand
from jtrace.tracer import Tracer

from support.machine import two_cpus
from support.never import Never
from support.running import script

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.mark.parametrize(
    "work", ["burn 0.4", "repeat 4000 [ zone brief [ burn 0.0001 ] ]"], ids=["ticks", "markers"]
)
def test_no_window_holds_more_cpu_time_than_fits(zoned_actor, monkeypatch, work):
    run_program, flushes = ledger.run_program, []

    def run_late(program_fd, context=b"", cpu=None):
        flushes.append(cpu)
        if len(flushes) % 5 == 0:
            time.sleep(0.03)
        return run_program(program_fd, context, cpu)

    monkeypatch.setattr(ledger, "run_program", run_late)
    command = script(zoned_actor, f"pin {two_cpus()[1]} {work}")
    with (
        closing(LaunchedCommand(command, os.environ)) as target,
        closing(Tracer(Settings(), target)) as tracer,
        closing(Never()) as never,
    ):
        tracer.warm_up()
        tracer.set_interval(0.002)
        windows = [step.window for step in tracer.steps(never)]
    used_ns = [sum(window.accounts.column(CPU)) for window in windows]
    assert sum(used_ns) > 0.4e9
    excess_ns = max(ns - window.duration_ns for ns, window in zip(used_ns, windows, strict=True))
    assert excess_ns < 500_000
