import gc
import resource
import time

import pytest

from jtrace.api.events import Hardware, Software
from jtrace.api.instruments import Instrument, PerfCounter, TimestampCounter, WallClock
from jtrace.errors import JtraceError

from support.counting import (
    about,
    burn,
    in_thread,
    on_cpu,
    perf_descriptors,
    require_perf,
    run_python,
    simulate_pmu,
    touch_pages,
)
from support.machine import two_cpus


@pytest.fixture(autouse=True)
def _perf():
    require_perf()


def change(instrument, function, *arguments):
    before = instrument.read()
    function(*arguments)
    return instrument.read() - before


@pytest.mark.parametrize(
    ("make", "name", "unit"),
    [
        (WallClock, "wall-clock", "ns"),
        (TimestampCounter, "timestamp-counter", "ticks"),
        (lambda: PerfCounter(Software.TASK_CLOCK), "task-clock", "ns"),
        (lambda: PerfCounter("faults:u"), "faults:u", "count"),
    ],
)
def test_the_shipped_instruments_follow_the_protocol(make, name, unit):
    instrument = make()
    assert isinstance(instrument, Instrument)
    assert (instrument.name, instrument.unit) == (name, unit)


def test_the_wall_clock_includes_sleep():
    start_ns = time.monotonic_ns()
    slept_ns = change(WallClock(), time.sleep, 0.02)
    assert 0.02e9 <= slept_ns <= time.monotonic_ns() - start_ns


def test_the_timestamp_counter_keeps_one_rate_asleep_and_awake():
    counter = TimestampCounter()

    def rate_bounds(work):
        first_ns, first, second_ns = time.monotonic_ns(), counter.read(), time.monotonic_ns()
        work(0.05)
        third_ns, last, fourth_ns = time.monotonic_ns(), counter.read(), time.monotonic_ns()
        return (last - first) / (fourth_ns - first_ns), (last - first) / (third_ns - second_ns)

    lows, highs = zip(rate_bounds(time.sleep), rate_bounds(burn), strict=True)
    assert 0.001 < max(lows) < min(highs) * 1.01


def test_the_task_clock_is_the_threads_cpu_time():
    assert change(PerfCounter("task-clock"), burn, 0.05) == pytest.approx(0.05e9, rel=0.1)


@pytest.mark.parametrize("event", [Software.PAGE_FAULTS, "faults:u"])
def test_each_thread_reads_its_own_total(event):
    counter = PerfCounter(event)
    theirs = []

    def work():
        theirs.append(in_thread(change, counter, touch_pages, 3000))
        touch_pages(1000)

    assert 1000 <= change(counter, work) < 1500
    assert theirs == [about(3000)]


def test_descriptors_go_with_the_thread_and_with_the_instrument():
    gc.collect()  # without the GIL, what several threads have used is freed only by a collection
    before = perf_descriptors()
    counter = PerfCounter("faults:u")
    counter.read()
    assert in_thread(lambda it: (it.read(), perf_descriptors()), counter)[1] == before + 2
    assert perf_descriptors() == before + 1
    del counter
    gc.collect()
    assert perf_descriptors() == before


def test_a_forked_child_counts_itself():
    output = run_python(
        """
        import os
        from jtrace.api.instruments import PerfCounter
        from support.counting import touch_pages
        counter = PerfCounter("faults:u")
        counter.read()
        if child := os.fork():
            os.waitpid(child, 0)
        before = counter.read()
        touch_pages(1000 if child else 3000)
        print(counter.read() - before)
        """,
        privileged=False,
    )
    in_child, in_parent = map(int, output.split())
    assert (in_child // 1000, in_parent // 1000) == (3, 1)


def test_a_total_with_a_gap_stays_unknown(monkeypatch):
    counted, uncounted = two_cpus()
    simulate_pmu(monkeypatch, lambda _: counted)
    with on_cpu(counted):
        counter = PerfCounter(Hardware.INSTRUCTIONS)
        assert change(counter, touch_pages, 500) == about(500)
        with on_cpu(uncounted):
            touch_pages(500)
        assert [counter.read(), counter.read()] == [None, None]


def test_a_thread_that_cannot_open_its_counter_reads_unknown():
    counter = PerfCounter("faults:u")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        reading = counter.read()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert reading is None
    assert change(counter, touch_pages, 500) == about(500)


def test_a_bad_event_fails_at_once():
    with pytest.raises(JtraceError, match="did you mean 'cycles'"):
        PerfCounter("cycels")
    with pytest.raises(JtraceError, match="cannot count software/config=999/"):
        PerfCounter("software/config=999/")
    with pytest.raises(TypeError, match="an event is"):
        PerfCounter([Software.PAGE_FAULTS])
