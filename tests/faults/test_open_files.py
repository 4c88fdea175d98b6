"""A low limit on open files. JTRACE_SWEEP=1 tries every limit."""

import json
import os
import resource
import shutil

import pytest

from support.running import (
    assert_one_line_error,
    by_name,
    checked,
    has_note,
    jtrace,
    near,
    script,
    trace,
    zone_figures,
)
from support.stacks import adding_up

pytestmark = pytest.mark.usefixtures("kernel")

LIMITS = range(5, 150) if os.environ.get("JTRACE_SWEEP") else (6, 10, 30, 64, 140)


def limited_to(files):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))


@pytest.mark.parametrize("files", LIMITS)
@pytest.mark.noisy
def test_one_line_or_a_right_report(zoned_actor, tmp_path, files):
    options = "--stacks", "--tokens", "-o", tmp_path / "recording", "--json", tmp_path / "report"
    command = script(zoned_actor, "say ran phase one zone inner [ burn 0.05 ] phase two")
    result = jtrace("run", *options, "--", *command, preexec_fn=limited_to(files))
    if result.returncode:
        assert files < 140
        assert_one_line_error(result, 125, "ulimit -n")
        assert (result.stdout, os.listdir(tmp_path)) == ("", [])
        return
    report = adding_up(checked(json.loads((tmp_path / "report").read_text())))
    assert by_name(report["phases"])["one"]["cpu_s"] == near(0.05)
    assert zone_figures(report, "count") == {"inner": 1}
    assert "act" in by_name(report["functions"])
    assert report["cgroups"][0]["path"].startswith("/")


def test_programs_that_have_ended_give_their_descriptors_back(actor, tmp_path):
    copies = [shutil.copy(actor, tmp_path / f"app-{number}") for number in range(40)]
    command = "sh", "-ec", 'for app; do "$app" phase marked; done', "sh", *copies
    assert by_name(trace(*command, preexec_fn=limited_to(160))["phases"])["marked"]["count"] == 40


CROWD = "repeat 60 [ fork [ phase marked sleep 1.5 ] ] join"


def test_processes_with_markers_leave_room_for_all_else(actor):
    report = trace(*script(actor, CROWD), preexec_fn=limited_to(160))
    assert 0 < by_name(report["phases"])["marked"]["count"] < 60
    assert has_note(report, "ulimit -n")


def test_a_low_soft_limit_costs_no_marker_and_stays_the_commands(actor, tmp_path):
    def lower():
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (160, hard_limit))

    command = "sh", "-c", f'ulimit -n >>{tmp_path}/limits; exec "$@"', "sh", *script(actor, CROWD)
    options = "--repeat", "2", "--warmup", "0"
    result = jtrace("run", *options, "--", *command, preexec_fn=lower)
    assert (result.returncode, "ulimit" in result.stderr.partition("note")[2]) == (0, False)
    assert (tmp_path / "limits").read_text().split() == ["160", "160"]
