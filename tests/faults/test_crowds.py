"""A storm of forks, and two tracers on one target."""

import json
import signal

import psutil
import pytest

from support.machine import usage_s
from support.running import (
    JTRACE,
    attached,
    by_name,
    by_path,
    checked,
    has_note,
    losses,
    near,
    release,
    script,
    started,
    zone_figures,
)
from support.stacks import trace_stacks

pytestmark = pytest.mark.usefixtures("kernel")

WORK = "phase one zone outer [ repeat 500 [ zone inner [ ] ] burn 0.1 ] phase two burn 0.05"


@pytest.mark.noisy
def test_a_storm_of_forks_and_execs(actor, new_cgroup):
    """wait4 would miss what a child does after its parent has reaped it."""
    cgroup = new_cgroup()
    lane = f"fork [ repeat 75 [ fork [ exec {actor} phase brief fork [ ] join ] join ] ] "
    text = f"enter {cgroup}/cgroup.procs {lane * 4} join"
    report = trace_stacks(*script(actor, text))
    assert report["total"]["cpu_s"] == pytest.approx(usage_s(cgroup), rel=0.02)
    assert by_name(report["phases"])["brief"]["count"] == 300
    assert sum(process["count"] for process in report["processes"]) == 1 + 4 + 2 * 300
    assert not losses(report)


def assert_saw_the_work(report):
    phases = by_name(report["phases"])
    assert (phases["one"]["count"], phases["two"]["count"]) == (1, 1)
    assert zone_figures(report, "count") == {"outer": 1, "outer/inner": 500}
    assert 0.098 < by_path(report)["outer"]["cpu_s"] < 0.12
    assert phases["two"]["cpu_s"] == near(0.05)
    assert not losses(report)


@pytest.mark.noisy
def test_attach_to_a_command_under_run(zoned_actor, measured):
    with measured(*script(zoned_actor, f"say ready await {WORK} phase end")) as run:
        run.process.stdout.readline()
        (target,) = (
            grandchild
            for child in psutil.Process(run.process.pid).children()
            for grandchild in child.children()
        )
        with attached("--pid", target.pid) as second:
            release(run.process)
            assert_saw_the_work(second.report())
        assert_saw_the_work(run.report())


@pytest.mark.noisy
def test_a_tracer_that_leaves_takes_nothing_from_another(zoned_actor, library, private_copy):
    """The library's marker has a semaphore, which both have raised."""
    library = private_copy(library)
    text = f"load {library} 0 say ready await {WORK} phase end say done await load {library} 0"
    with started(*script(zoned_actor, text)) as target:
        target.stdout.readline()
        with attached("--pid", target.pid) as first, attached("--pid", target.pid) as second:
            release(target)
            target.stdout.readline()
            assert_saw_the_work(first.report(signal.SIGINT))
            release(target)
            report = second.report()
        assert target.wait() == 0
    assert_saw_the_work(report)
    assert by_name(report["phases"])["in-library"]["cpu_s"] == near(0.05)


@pytest.mark.noisy
def test_run_inside_run(zoned_actor, measured, tmp_path):
    inner = [JTRACE, "run", "--json", tmp_path / "inner.json", "--"]
    with measured(*inner, *script(zoned_actor, f"{WORK} phase end")) as run:
        outer = run.report()
    assert_saw_the_work(checked(json.loads((tmp_path / "inner.json").read_text())))
    assert has_note(outer, "may be missing")  # the inner one alone holds programs at load
