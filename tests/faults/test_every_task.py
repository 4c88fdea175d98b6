"""A task of the target is counted however it came to be, and whichever allocation fails."""

import json
import mmap
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import pytest

from jtrace import tracer
from jtrace.collect.bpf import collector, ledger
from jtrace.kernel import libbpf
from jtrace.model.settings import StackOptions

from support.in_process import trace_here
from support.machine import cgroup_mount
from support.running import JTRACE, by_name, checked, jtrace, losses, near, script, started, trace

pytestmark = pytest.mark.usefixtures("kernel")

FILL_PAGE_CACHE = """
import sys
with open(sys.argv[1], "rb", 0) as file:
    while True:
        if not file.read(1 << 20):
            file.seek(0)
            print(flush=True)
"""


class MemoryCgroup:
    def __init__(self, new_cgroup):
        self.is_v1 = bool(cgroup_mount("cgroup", "memory"))
        self.folder = new_cgroup("cgroup", "memory") if self.is_v1 else new_cgroup()
        self.members = self.folder / "cgroup.procs"
        self.limit = self.folder / ("memory.limit_in_bytes" if self.is_v1 else "memory.max")
        if not self.limit.exists():
            pytest.skip("new cgroups have no memory controller")
        lines = (line.split(":") for line in Path("/proc/self/cgroup").read_text().splitlines())
        own = next(path for _, kinds, path in lines if kinds == ("memory" if self.is_v1 else ""))
        self.usual_folder = Path(f"{self.folder.parent}{own}")

    def leave_no_room(self):
        if not self.is_v1:
            self.limit.write_text("0")
            return
        # Version 1 refuses a limit below what is in use, once it has reclaimed all that it can.
        limit_bytes = int((self.folder / "memory.usage_in_bytes").read_text())
        with suppress(OSError):
            for lower_bytes in range(limit_bytes, 0, -mmap.PAGESIZE):
                self.limit.write_text(str(lower_bytes))


@pytest.fixture
def no_task_storage(new_cgroup, monkeypatch):
    """The kernel charges a map's entries to the cgroup that made the map, which here is full."""
    cgroup, load = MemoryCgroup(new_cgroup), libbpf.BpfObject.load
    # Version 1 can take one thread, which spares the cgroup pages that would later be freed.
    entrance = "tasks" if cgroup.is_v1 else "cgroup.procs"

    def load_in_cgroup(self):
        cgroup.folder.joinpath(entrance).write_text("0")
        try:
            load(self)
        finally:
            cgroup.usual_folder.joinpath(entrance).write_text("0")
        cgroup.leave_no_room()

    monkeypatch.setattr(libbpf.BpfObject, "load", load_in_cgroup)


def spares_in_use(the_ledger, name):
    batches = the_ledger.object.map(name).batches(delete=False)
    return sum(len(keys) // 8 for keys, _ in batches)


@pytest.mark.usefixtures("no_task_storage")
def test_nothing_is_lost_when_the_kernel_refuses_task_storage(zoned_actor):
    def inspect(the_ledger):
        assert 0 < spares_in_use(the_ledger, "spare_tasks") <= 1024  # bystanders take up to half
        assert spares_in_use(the_ledger, "spare_stacks") <= 1  # the trial of what a marker costs

    # More children than there are spares, so those must come back.
    text = (
        "phase one thread [ zone aside [ burn 0.1 ] ] join phase two fork [ burn 0.1 ] join "
        "phase many repeat 2100 [ fork [ zone brief [ ] ] join ]"
    )
    report = trace_here(script(zoned_actor, text), inspect, stacks=StackOptions())
    _, one, two, _ = report.phases
    assert [one.metrics.cpu_s, two.metrics.cpu_s] == [near(0.1), near(0.1)]
    assert {zone.path: zone.spans for zone in report.zones} == {("aside",): 1, ("brief",): 2100}
    assert {"one", "two"} <= {row.phase for row in report.stacks if row.samples}
    assert not any(report.lost.values())


@pytest.mark.usefixtures("no_task_storage")
def test_markers_that_find_no_spare_either_are_counted(zoned_actor, monkeypatch):
    configure = ledger.Ledger._configure

    def with_one_spare_stack(self, config):
        configure(self, config)
        self.object.set_max_entries("spare_stacks", 1)

    monkeypatch.setattr(ledger.Ledger, "_configure", with_one_spare_stack)
    text = "thread [ zone brief [ ] sleep 0.3 ] " * 60 + "join"
    report = trace_here(script(zoned_actor, text))
    missing = 60 - report.zones[0].spans
    assert 0 < missing <= report.lost["unfollowed_markers"] <= 2 * missing
    assert any("no memory to follow some markers" in note for note in report.notes)


@pytest.mark.parametrize("missed", ["on_birth", "on_exec"])
def test_a_hook_that_the_kernel_skips_loses_nothing(actor, monkeypatch, missed):
    monkeypatch.setattr(ledger, "_HOOKS", [hook for hook in ledger._HOOKS if hook != missed])
    text = "phase one thread [ burn 0.1 ] join phase two fork [ burn 0.1 ] join phase end"
    _, one, two, _ = trace_here(script(actor, text)).phases
    assert [one.metrics.cpu_s, two.metrics.cpu_s] == [near(0.1), near(0.1)]


def test_a_child_whose_last_switch_is_missed_is_closed_in_time(actor, monkeypatch):
    monkeypatch.setattr(ledger, "_HOOKS", [hook for hook in ledger._HOOKS if hook != "on_switch"])
    monkeypatch.setattr(tracer, "_LAST_SWITCH_WAIT_NS", 0)
    monkeypatch.setattr(collector, "_FREEING_WAIT_S", 30)
    report = trace_here(script(actor, "fork [ burn 0.002 ] join"))
    child = max(report.processes, key=lambda process: process.pid)
    assert child.exited
    assert child.metrics.cpu_s >= 0.002


def test_a_command_that_cannot_be_followed_is_traced_without_bpf(actor, monkeypatch):
    monkeypatch.setattr(libbpf.Program, "iterate", lambda _: b"")  # a census that finds nobody
    report = trace_here(script(actor, "burn 0.1"))
    assert report.backend == "perf"
    assert report.total.cpu_s >= 0.1
    assert any("would not let jtrace follow the command" in note for note in report.notes)


@pytest.mark.parametrize("thread", ["worker", "poll"])
def test_the_threads_of_io_uring_follow_phases(build, thread):
    result = jtrace("run", "--json", "-", "--", build("ring_reader"), thread, "one", "two", "end")
    *clocks, output = result.stdout.splitlines()
    clocks_s, report = map(float, clocks), checked(json.loads(output))
    phases = by_name(report["phases"])
    expected = [near(end_s - start_s) for start_s, end_s in pairwise(clocks_s)]
    assert [phases["one"]["cpu_s"], phases["two"]["cpu_s"]] == expected
    assert not losses(report)


def assert_whole(report):
    assert [phase["name"] for phase in report["phases"]] == ["(start)", "a", "b"]
    assert report["total"]["cpu_s"] >= 0.01
    assert not losses(report)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_runs_that_start_in_pairs(actor):
    command = script(actor, "phase a burn 0.01 phase b")
    with ThreadPoolExecutor(2) as pool:
        for _ in range(50):
            for run in [pool.submit(trace, *command) for _ in range(2)]:
                assert_whole(run.result())


@pytest.mark.slow
def test_runs_in_a_cgroup_that_page_cache_has_filled(actor, new_cgroup, tmp_path):
    cgroup = MemoryCgroup(new_cgroup)
    cgroup.limit.write_text("200M")
    inside = "sh", "-c", 'echo $$ >"$0"; exec "$@"', cgroup.members
    (large := tmp_path / "large").touch()
    os.truncate(large, 1 << 30)
    command = script(actor, "phase a fork [ burn 0.01 ] join phase b")
    with started(*inside, sys.executable, "-c", FILL_PAGE_CACHE, large) as filler:
        filler.stdout.readline()
        for _ in range(30):
            with started(*inside, JTRACE, "run", "--json", "-", "--", *command) as run:
                assert_whole(checked(json.load(run.stdout)))
