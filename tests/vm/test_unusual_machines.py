"""Kernels that were booted with unusual options, or on many CPUs."""

import time

import pytest

from .harness.acting import actor
from support.running import by_name, has_note, losses

pytestmark = pytest.mark.only("x86")

TICKLESS = pytest.mark.boot("nohz", kernel_options="nohz_full=2")
SPINNING_PHASES = """
import jtrace, os, time
os.sched_setaffinity(0, [2])
for number in range(6):
    jtrace.phase(f"spin {number}")
    end = time.monotonic() + 0.3
    while time.monotonic() < end:
        pass
jtrace.phase("end")
"""


@pytest.mark.short
@TICKLESS
def test_phases_on_a_cpu_without_a_tick(guest):
    assert guest.shell("cat /sys/devices/system/cpu/nohz_full") == "2"
    report = guest.trace("python3", "-c", SPINNING_PHASES, options=("-e", ""))
    spins = [phase for phase in report["phases"] if phase["name"].startswith("spin")]
    assert len(spins) == 6
    for phase in spins:
        assert phase["cpu_s"] == pytest.approx(phase["wall_s"], rel=0.1)
    assert not losses(report)


@TICKLESS
def test_attach_to_a_spinner_without_a_tick_counts_no_earlier_work(guest):
    target = guest.start(*actor("pin 2 say up spin"))
    target.read_line()
    time.sleep(1)
    report = guest.attach("--pid", target.pid, "--duration", 3, "--interval", 0.25).report()
    for stretch in report["history"]:
        length_s = stretch["end_s"] - stretch["start_s"]
        assert stretch["cpu_s"] == pytest.approx(length_s, rel=0.1, abs=0.005)


@pytest.mark.only("x86-6.12")
@pytest.mark.boot("128-cpus", cpus=128)
def test_the_step_of_memory_is_stated(guest):
    report = guest.trace(*actor("phase large keep 64"), options=("-e", ""))
    assert has_note(report, "steps of 1,024 KiB")
    assert by_name(report["phases"])["large"]["peak_rss_bytes"] == pytest.approx(65 << 20, rel=0.1)
