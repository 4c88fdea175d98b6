"""Each of the kernel's tables, past its limit. Those of accounts and names are in tests/collect."""

import os
import signal
import sys

import pytest

from support.faults import is_asleep, sampling_process, stopped
from support.machine import two_cpus
from support.running import (
    attached,
    by_name,
    by_path,
    losses,
    release,
    script,
    started,
    trace,
    wait_until,
)
from support.stacks import adding_up, cpu_s_under

pytestmark = pytest.mark.usefixtures("kernel")

SUSPENDED = """
import asyncio, jtrace

async def wait(gate):
    with jtrace.zone("wait"):
        await gate.wait()

async def main():
    gate = asyncio.Event()
    tasks = [asyncio.create_task(wait(gate)) for _ in range(33_000)]
    await asyncio.sleep(0)
    gate.set()
    await asyncio.gather(*tasks)

asyncio.run(main())
"""
REMAPPING = """
import mmap, os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for count in (20_000, 10):
    os.write(1, b"ready\\n")
    os.read(0, 1)
    for _ in range(count):
        mmap.mmap(-1, 1, prot=mmap.PROT_EXEC).close()
"""


@pytest.mark.slow
def test_marking_processes(actor, measured):
    crowd = "repeat 2100 [ fork [ phase own say marked await ] ] join"
    with measured(*script(actor, crowd)) as run:
        for _ in range(2100):
            run.process.stdout.readline()
        release(run.process, 2100)
        report = run.report()
    phases, lost = by_name(report["phases"]), losses(report)
    assert phases["own"]["count"] == 2048
    assert lost["marking_processes"] == 2100 - 2048
    assert phases["(other)"]["cpu_s"] > 0


def test_the_edges_of_a_timeline(actor, measured):
    one, other = two_cpus()
    marking = f"pin {one} await repeat 50000 [ phase a phase b ] stop-spinning join"
    with measured(*script(actor, f"thread [ pin {other} say ready spin ] {marking}")) as run:
        run.process.stdout.readline()
        release(run.process)
        report = run.report()
    phases = by_name(report["phases"])
    assert (phases["a"]["count"], phases["b"]["count"]) == (50000, 50000)
    assert set(losses(report)) == {"phase_edges", "phase_occurrences"}


def test_the_buffer_of_events(actor, measured):
    text = (
        "repeat 6 [ fork [ say ready await repeat 950 [ phase a phase b ] ] ] join say done await"
    )
    with measured(*script(actor, text)) as run:
        for _ in range(6):
            run.process.stdout.readline()
        with stopped(run.process):
            release(run.process, 6)
            run.process.stdout.readline()
        release(run.process)
        report = run.report()
    phases = by_name(report["phases"])
    assert (phases["a"]["count"], phases["b"]["count"]) == (5700, 5700)
    assert list(losses(report)) == ["events"]


@pytest.mark.slow
def test_the_durations_of_zones(build, include_flag):
    with (
        started(build("varied_zones", include_flag)) as target,
        attached("--pid", target.pid) as tracer,
    ):
        with stopped(tracer.process):
            release(target)
            spans = int(target.stdout.readline())
        report = tracer.report(signal.SIGINT)
    assert list(losses(report)) == ["zone_spans"]
    assert sum(zone["count"] for zone in report["zones"]) + losses(report)["zone_spans"] == spans


@pytest.mark.slow
def test_suspended_zones():
    report = trace(sys.executable, "-c", SUSPENDED)
    assert by_path(report)["wait"]["count"] == 33_000
    assert losses(report)["suspended_zones"] == 33_000 - 32_768


@pytest.mark.slow
def test_the_buffer_of_stacks(build, measured):
    cpus = os.cpu_count()
    # At this rate, the buffer is full after one second on each CPU.
    options = ["--frequency", 8191 // (4 * cpus)]
    with measured(build("varied_stacks", "-O0"), cpus, 1.3, options=options) as run:
        run.process.stdout.readline()
        with stopped(sampling_process(run.process)):
            release(run.process)
            run.process.stdout.readline()
        release(run.process)
        report = adding_up(run.report())
    assert list(losses(report)) == ["stack_samples"]
    assert cpu_s_under(report, "(lost)") > 0
    assert cpu_s_under(report, "descend") > report["total"]["cpu_s"] / 2


def test_the_log_of_mapped_code(measured):
    with measured(sys.executable, "-Sc", REMAPPING, options=["--stacks"]) as run:
        run.process.stdout.readline()
        with stopped(sampler := sampling_process(run.process)):
            release(run.process)
            run.process.stdout.readline()
        # The kernel owns up to a loss with its next record that finds room.
        wait_until(lambda: is_asleep(sampler.pid))
        release(run.process)
        report = adding_up(run.report())
    assert list(losses(report)) == ["stack_mappings"]
