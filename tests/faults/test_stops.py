"""A tracer that is stopped and resumed."""

import select
import shutil
import time

import pytest

from support.faults import stopped
from support.running import by_name, has_note, losses, near, release, script, zone_figures

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.mark.noisy
def test_phases_zones_and_stacks_stay_right(zoned_actor, measured):
    text = "say ready await phase one zone inner [ burn 0.1 ] phase two sleep 1.2 say done await"
    with measured(*script(zoned_actor, text), options=["--stacks", "--interval", 0.1]) as run:
        run.process.stdout.readline()
        with stopped(run.process):
            release(run.process)
            run.process.stdout.readline()
        release(run.process)
        report = run.report()
    assert by_name(report["phases"])["one"]["cpu_s"] == near(0.1)
    assert zone_figures(report, "cpu_s") == {"inner": near(0.1)}
    assert report["functions"]
    assert not losses(report)
    assert has_note(report, "jtrace was stopped")


def test_a_program_that_is_held_at_load_misses_no_marker(actor, measured):
    with measured("/bin/sh", "-c", f"echo ready; head -c1 >&2; {actor} phase first say ran") as run:
        run.process.stdout.readline()
        with stopped(run.process):
            release(run.process)
            assert not select.select([run.process.stdout], [], [], 0.2)[0]
        report = run.report()
    assert [phase["name"] for phase in report["phases"]] == ["(start)", "first"]
    assert not has_note(report, "may be missing")


def test_output_flows_on_and_late_tokens_get_a_note(plain_actor, measured):
    text = "say ready await say __ONE__ burn 0.3 say __TWO__ await"
    with measured(*script(plain_actor, text), options=["--tokens"]) as run:
        run.process.stdout.readline()
        with stopped(run.process):
            release(run.process)
            assert [run.process.stdout.readline() for _ in "12"] == ["__ONE__\n", "__TWO__\n"]
        release(run.process)
        report = run.report()
    assert [phase["name"] for phase in report["phases"]] == ["(start)", "ONE", "TWO"]
    assert has_note(report, "tokens were taken late")


def test_a_token_that_waited_for_the_exit_still_gets_its_note(build, measured):
    static = build("actor", "-DSTATIC", "-static")
    with measured(*script(static, "say ready await print __ONLY__"), options=["--tokens"]) as run:
        run.process.stdout.readline()
        with stopped(run.process):
            release(run.process)
            assert run.process.stdout.readline() == "__ONLY__\n"
            time.sleep(0.1)  # so that the tracer is late
        assert has_note(run.report(), "arrived as the command exited")


def test_a_probed_file_is_overwritten_without_delay_or_harm(build, actor, measured, tmp_path):
    app, other = shutil.copy(actor, tmp_path / "app"), build("awkward_names", "-static")
    steps = f"{app} phase old say ready await; cat {other} >{app}; {app}; echo unharmed"
    with measured("/bin/sh", "-ec", steps) as run:
        run.process.stdout.readline()
        with stopped(run.process):
            release(run.process)
            assert select.select([run.process.stdout], [], [], 20)[0]
            assert run.process.stdout.readline() == "unharmed\n"
        assert "old" in by_name(run.report()["phases"])
