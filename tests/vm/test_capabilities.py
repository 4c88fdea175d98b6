"""Which capability allows counters, under Debian's default paranoia and under the usual one."""

import json

import pytest

from support.running import by_name, has_note

pytestmark = pytest.mark.only("arm")  # which has a PMU


def capable(guest, paranoia, capabilities, *arguments):
    guest.shell(f"echo {paranoia} >/proc/sys/kernel/perf_event_paranoid")
    return guest.start("python3", "/capable.py", capabilities, "jtrace", *arguments)


def counted(guest, paranoia, capabilities):
    arguments = "run", "--json", "-", "-e", "instructions", "--", "true"
    return capable(guest, paranoia, capabilities, *arguments).report()


@pytest.mark.short
def test_under_debians_default_cap_perfmon_is_not_enough_and_the_remedy_says_so(guest):
    report = counted(guest, 3, "CAP_BPF,CAP_PERFMON")
    assert (report["backend"], report["total"]["counters"]) == ("bpf", {"instructions": None})
    assert has_note(report, "CAP_SYS_ADMIN")
    assert not has_note(report, "CAP_PERFMON")
    doctor = capable(guest, 3, "CAP_BPF,CAP_PERFMON", "doctor", "--json", "-")
    checks = by_name(json.loads(doctor.output)["checks"])
    assert checks["tracing"]["ok"]
    for name in ("counters", "stacks"):
        assert not checks[name]["ok"]
        assert "CAP_SYS_ADMIN" in checks[name]["detail"]


@pytest.mark.parametrize(
    ("paranoia", "capabilities"),
    [(3, "CAP_SYS_ADMIN"), (2, "CAP_BPF,CAP_PERFMON"), (2, "CAP_PERFMON")],
)
def test_what_is_said_to_be_enough_counts(guest, paranoia, capabilities):
    assert counted(guest, paranoia, capabilities)["total"]["counters"]["instructions"] > 10_000
