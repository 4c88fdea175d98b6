"""A CPU that goes offline and returns, which stops its perf events for good."""

import pytest

from .harness.acting import actor, own_times
from support.running import by_name, has_note, losses
from support.stacks import cpu_s_under

SWITCH = "/sys/devices/system/cpu/cpu1/online"


@pytest.fixture
def set_online(guest):
    before = guest.shell(f"cat {SWITCH}")

    def set_to(*states):
        guest.shell("; ".join(f"echo {state} >{SWITCH}" for state in states))

    yield set_to
    set_to(before)


@pytest.mark.parametrize(
    ("at_first", "later"), [(1, (0, 1)), (0, (1,))], ids=["leaves and returns", "arrives"]
)
def test_time_counts_and_samples_go_on(guest, set_online, at_first, later):
    set_online(at_first)
    text = "say up await pin 1 phase gap burn 0.05 sleep 4 phase after touch 8 burn 0.2 phase end"
    target = guest.start(*actor(text))
    target.read_line()
    options = "-e", "page-faults", "--frequency", 49, "--interval", 0.5
    tracer = guest.attach("--pid", target.pid, *options)
    set_online(*later)
    target.release()
    report = tracer.report()
    phases = by_name(report["phases"])
    after = phases["after"]
    assert [phases["gap"]["cpu_s"], after["cpu_s"]] == own_times(target.output)
    assert after["counters"]["page-faults"] == pytest.approx(2048, abs=5)
    assert "counter_coverage" not in after
    assert cpu_s_under(report, "(not sampled)", phase="after") == 0
    assert has_note(report, "came online")
    assert not losses(report)


@pytest.mark.only("x86")
def test_the_cpus_beyond_one_that_stays_away_are_counted(guest, set_online):
    set_online(1)
    text = "say up await pin 1 phase one touch 4 pin 3 say off await phase two touch 8 phase end"
    target = guest.start(*actor(text))
    target.read_line()
    tracer = guest.attach("--pid", target.pid, "-e", "cs,page-faults")
    target.release()
    target.read_line()
    set_online(0)
    assert guest.shell("cat /sys/devices/system/cpu/online") == "0,2-3"
    target.release()
    report = tracer.report()
    phases = by_name(report["phases"])
    assert [phases["one"]["cpu_s"], phases["two"]["cpu_s"]] == own_times(target.output)
    assert phases["two"]["counters"]["page-faults"] == pytest.approx(2048, abs=5)
    assert not losses(report)


@pytest.mark.only("x86")
def test_a_brief_programs_markers_on_a_cpu_that_has_returned_are_noted(guest, set_online):
    set_online(1)
    brief = guest.shell("cp $(command -v actor) /tmp/brief; echo /tmp/brief")
    text = f"say up await pin 1 burn 0.05 sleep 4 exec {brief} phase missed"
    target = guest.start(*actor(text))
    target.read_line()
    tracer = guest.attach("--pid", target.pid, "--interval", 0.5)
    set_online(0, 1)
    target.release()
    assert has_note(tracer.report(), f"{brief} may be missing")
