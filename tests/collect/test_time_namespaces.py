"""jtrace, its target or both in a time namespace, whose clocks are not the kernel's."""

import json
import subprocess
import sys

import pytest

from support.running import JTRACE, by_name, by_path, checked, near, script
from support.stacks import cpu_s_under

pytestmark = pytest.mark.usefixtures("kernel")

TOKENS = """
import time
for name in "one", "two":
    print(f"__JTRACE__{name}", flush=True)
    time.sleep(0.3)
"""


def shifted(seconds):
    return "unshare", "--time", "--fork", f"--monotonic={seconds}", f"--boottime={seconds}"


def traced(own_shift, *arguments):
    command = [*own_shift, JTRACE, "run", "--json", "-", *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return checked(json.loads(output.splitlines()[-1]))


@pytest.mark.parametrize("backend_name", ["bpf", "perf"])
@pytest.mark.parametrize(
    ("own_shift", "target_shift"),
    [(shifted(3600), ()), (shifted(-5), shifted(3600))],
    ids=["both ahead", "apart"],
)
@pytest.mark.noisy
def test_phases_and_zones_keep_their_times(zoned_actor, backend_name, own_shift, target_shift):
    text = "phase one thread [ burn 0.1 ] join phase two zone nap [ sleep 0.2 ] phase end"
    command = *target_shift, *script(zoned_actor, text)
    report = traced(own_shift, "--backend", backend_name, "--", *command)
    phases = by_name(report["phases"])
    assert [phase["count"] for phase in report["phases"]] == [1, 1, 1, 1]
    assert phases["one"]["cpu_s"] == near(0.1)
    assert phases["one"]["wall_s"] >= 0.1
    assert 0.2 <= by_path(report)["nap"]["wall_s"] <= phases["two"]["wall_s"] < report["wall_s"]
    assert sum(phase["wall_s"] for phase in report["phases"]) == pytest.approx(report["wall_s"])


@pytest.mark.parametrize("seconds", [3600, -5])
def test_stacks_are_named(actor, seconds):
    report = traced(shifted(seconds), "--stacks", "--", *script(actor, "phase one burn 0.3"))
    assert cpu_s_under(report, "act", phase="one") > 0.2


def test_tokens_start_phases():
    options = "--token-pattern", r"__JTRACE__(\w+)"
    report = traced(shifted(3600), *options, "--", sys.executable, "-Sc", TOKENS)
    assert [phase["name"] for phase in report["phases"]] == ["(start)", "one", "two"]
    assert all(phase["wall_s"] > 0.1 for phase in report["phases"][1:])
