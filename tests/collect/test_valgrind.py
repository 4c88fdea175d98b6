"""Valgrind translates a program's code, and would take a probe's trap for the program's own."""

import shutil

import pytest

from support.running import has_note, trace

pytestmark = [
    pytest.mark.usefixtures("kernel"),
    pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind"),
]


def test_a_program_with_markers_survives_under_valgrind(zoned_actor):
    report = trace("valgrind", "-q", "--tool=none", zoned_actor, "phase", "load")
    assert report["exit_code"] == 0
    assert has_note(report, "under Valgrind")


def test_its_phases_are_heard_without_bpf(zoned_actor):
    command = "valgrind", "-q", "--tool=none", zoned_actor, "phase", "load"
    report = trace(*command, options=["--backend", "perf"])
    assert [phase["name"] for phase in report["phases"]] == ["(start)", "load"]
