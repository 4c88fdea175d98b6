"""Users who would fill a table, as with ever new names, in a trace that they share with others."""

import signal
import sys
import time
from contextlib import closing

import pytest

from jtrace.collect.bpf import network_watcher
from jtrace.ebpf.records import Injection, ReservedPhase
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Settings
from jtrace.target.running import RunningCgroup
from jtrace.tracer import Tracer

from support.faults import stopped
from support.in_process import trace_here
from support.never import Never
from support.running import attached, by_name, by_path, losses, near, release, script, started

pytestmark = pytest.mark.usefixtures("kernel")

NOBODY = "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"
NUMBERED = """
import sys, jtrace
for line in sys.stdin:
    for number in range(3000):
        jtrace.phase(f"{line}{number}")
        with jtrace.zone(f"{line}{number}"):
            pass
    print(flush=True)
"""


def inside(cgroup, *command):
    return started("sh", "-c", 'echo $$ >"$0/cgroup.procs"; exec "$@"', cgroup, *command)


def ready(*processes):
    for process in processes:
        process.stdout.readline()


@pytest.mark.noisy
def test_one_user_cannot_take_all_names(zoned_actor, new_cgroup):
    cgroup = new_cgroup()
    greedy = "say up await numbered-phases 9000 numbered-zones 9000 say done await"
    modest = "say up await phase checkout zone pay [ burn 0.05 ] say done await"
    with (
        inside(cgroup, *NOBODY, *script(zoned_actor, greedy)) as first,
        inside(cgroup, *script(zoned_actor, modest)) as second,
    ):
        ready(first, second)
        with attached("--cgroup", cgroup) as tracer:
            with stopped(tracer.process):
                for process in (first, second):
                    release(process)
                    ready(process)
            report = tracer.report(signal.SIGINT)
    assert by_name(report["phases"])["checkout"]["cpu_s"] == near(0.05)
    assert by_path(report)["pay"]["count"] == 1
    assert losses(report)["phase_names"] == 9000 - 4096


@pytest.mark.slow
@pytest.mark.noisy
def test_names_make_room_but_those_in_use_stay(zoned_actor, new_cgroup):
    cgroup = new_cgroup()
    patient = (
        "say up await phase old zone open [ say in await burn 0.1 ] literal-phase say out await"
    )
    with (
        inside(cgroup, *script(zoned_actor, patient)) as sleeper,
        inside(cgroup, sys.executable, "-c", NUMBERED) as counter,
    ):
        print("first", file=counter.stdin, flush=True)
        ready(sleeper, counter)
        with attached("--cgroup", cgroup, "--interval", 0.1) as tracer:
            release(sleeper)
            ready(sleeper)
            for batch in "abcdefgh":
                print(batch, file=counter.stdin, flush=True)
                ready(counter)
                time.sleep(1)  # for a window to end
            release(sleeper)
            ready(sleeper)
            report = tracer.report(signal.SIGINT)
    phases, zones = by_name(report["phases"]), by_path(report)
    assert [phases["old"]["cpu_s"], zones["open"]["cpu_s"]] == [near(0.1), near(0.1)]
    assert "h\n2999" in phases
    assert max(len(phases), len(zones)) <= 10_000


def test_one_user_cannot_take_all_timelines(actor, new_cgroup):
    cgroup = new_cgroup()
    text = "say up await phase checkout burn 0.05"
    with inside(cgroup, *NOBODY, *script(actor, text)) as modest:
        ready(modest)
        with (
            closing(RunningCgroup(str(cgroup))) as target,
            closing(Tracer(Settings(), target)) as tracer,
            closing(Never()) as never,
        ):
            ledger, rollup = tracer._collector._ledger, Rollup(tracer.setup)
            tracer.warm_up()
            for process in range(1, 5001):  # as if root had that many in a phase
                ledger.inject_phase(Injection.INJECT_FOUND, process, ReservedPhase.PHASE_START, 1)
            release(modest)
            modest.wait()
            for step in tracer.steps(never, duration_s=0.1):
                rollup.add(step)
    report = rollup.report()
    assert report.lost["marking_processes"] == 5000 - 2048
    assert "checkout" in {phase.name for phase in report.phases}


def test_one_user_cannot_take_all_network_namespaces(monkeypatch):
    monkeypatch.setattr(network_watcher, "_MAX_HELD", 4)
    greedy = f"{' '.join(NOBODY)} unshare --user --net sleep 1.5 & " * 4
    report = trace_here(["sh", "-c", f"{greedy} sleep 0.5; unshare --net sleep 0.5; wait"])
    assert report.lost["network_namespaces"] == 2
    assert any("has too many of them" in note for note in report.notes)
