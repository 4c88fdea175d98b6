"""A kernel that lets root load BPF programs, but none that reads its memory."""

import json

import pytest

from .harness.acting import actor, own_times
from support.running import by_name, checked, losses

pytestmark = [
    pytest.mark.only("x86"),
    pytest.mark.boot("lockdown", kernel_options="lockdown=confidentiality"),
]


def assert_fell_back(report):
    assert report["backend"] == "perf"
    assert "lockdown" in report["notes"][0]


@pytest.mark.short
def test_run_falls_back_and_has_its_phases(guest):
    tracer = guest.start_traced(*actor("phase one burn 0.1 phase two burn 0.1 phase end"))
    report = tracer.report()
    assert_fell_back(report)
    _, one, two, _ = report["phases"]
    assert [one["cpu_s"], two["cpu_s"]] == own_times(tracer.output)
    assert not losses(report)


def test_top_falls_back(guest):
    output = guest.run("jtrace", "top", "--json", "-", "--count", 1, "--interval", 0.3)
    assert_fell_back(checked(json.loads(output)))


def test_doctor_and_an_option_that_needs_bpf_name_the_cause(guest):
    checks = by_name(json.loads(guest.run("jtrace", "doctor", "--json", "-"))["checks"])
    for name in ("tracing", "phases", "stacks"):
        assert not checks[name]["ok"]
        assert "lockdown" in checks[name]["detail"]
    output = guest.shell("jtrace run --stacks -- true 2>&1 || echo $?")
    assert output.startswith("jtrace: --stacks needs BPF, and the kernel is in lockdown")
    assert output.endswith("\n125")
