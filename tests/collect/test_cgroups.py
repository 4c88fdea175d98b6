import signal
from pathlib import Path

import pytest

from support.running import (
    attached,
    by_name,
    has_note,
    near,
    release,
    script,
    started,
    trace,
)

pytestmark = pytest.mark.usefixtures("kernel")


def cpu_by_cgroup(report):
    return {cgroup["path"]: cgroup["cpu_s"] for cgroup in report["cgroups"]}


def test_work_follows_a_process_from_cgroup_to_cgroup(plain_actor, new_cgroup):
    outer = new_cgroup()
    inner = outer / "a b\x1b"
    inner.mkdir()
    text = "enter {outer}/cgroup.procs burn 0.4 enter {inner}/cgroup.procs burn 0.8"
    report = trace(*script(plain_actor, text, outer=outer, inner=inner))
    cpu = cpu_by_cgroup(report)
    # A move shows at the next tick.
    assert cpu[f"/{outer.name}"] == pytest.approx(0.4, abs=0.02)
    assert cpu[f"/{outer.name}/{inner.name}"] == pytest.approx(0.8, abs=0.02)
    assert report["processes"][0]["cgroup"] == f"/{outer.name}/{inner.name}"


def test_a_cgroup_that_comes_and_goes_within_a_window_keeps_its_name(plain_actor, new_cgroup):
    top = new_cgroup()
    work = f"{plain_actor} enter {top}/a/b/cgroup.procs burn 0.05"
    remove = f"until rmdir {top}/a/b 2>/dev/null; do sleep 0.01; done; rmdir {top}/a"
    report = trace("sh", "-ec", f"mkdir -p {top}/a/b; {work}; {remove}")
    assert cpu_by_cgroup(report)[f"/{top.name}/a/b"] == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(
    "hierarchy", [("cgroup2", None), ("cgroup", "cpuacct"), ("cgroup", "name=systemd")], ids=str
)
@pytest.mark.noisy
def test_attach_covers_a_cgroup_and_those_below_while_tasks_are_in_them(
    actor, new_cgroup, hierarchy
):
    target, outside = new_cgroup(*hierarchy), new_cgroup(*hierarchy)
    (target / "below").mkdir()
    text = (
        "await burn 0.2 enter {target}/below/cgroup.procs sleep 0.5 phase inside burn 0.3 "
        "sleep 0.01 enter {outside}/cgroup.procs burn 0.2"
    )
    with (
        started(*script(actor, text, target=target, outside=outside)) as visitor,
        attached("--cgroup", target) as tracer,
    ):
        release(visitor)
        visitor.wait()
        report = tracer.report(signal.SIGTERM)
    assert cpu_by_cgroup(report) == {f"/{target.name}/below": pytest.approx(0.3, abs=0.02)}
    assert by_name(report["phases"])["inside"]["cpu_s"] == near(0.3)
    assert [process["pid"] for process in report["processes"]] == [visitor.pid]


def test_field_case_a_container_with_only_v1_cgroups_is_named_by_them(plain_actor, new_cgroup):
    if "0::/\n" not in Path("/proc/self/cgroup").read_text():
        pytest.skip("the tests do not run at the root of cgroup v2")
    container = new_cgroup("cgroup", "cpuacct")
    report = trace(*script(plain_actor, "enter {path}/cgroup.procs burn 0.05", path=container))
    assert report["processes"][0]["cgroup"] == f"/{container.name}"


def test_attach_takes_a_path_as_proc_gives_it_and_ends_with_the_cgroup(new_cgroup):
    target = new_cgroup()
    with attached("--cgroup", f"/{target.name}") as tracer:
        target.rmdir()
        report = tracer.report()
    assert report["total"]["cpu_s"] == 0
    assert has_note(report, "the target did")
