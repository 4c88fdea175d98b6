"""The collector at close quarters: older kernels' paths, and what stays in the kernel's maps."""

import os
import signal

import pytest

from jtrace.collect.bpf import plan
from jtrace.kernel.bpf_features import probe_features
from jtrace.model.settings import FunctionZone

from support.in_process import trace_here
from support.running import attached, losses, near, release, script, started

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.mark.parametrize(
    "lack", ["sleepable_uprobes", "multi_uprobes", "fetch_atomics", "counter_times", "call_probes"]
)
@pytest.mark.noisy
def test_each_fallback_gives_the_same_figures(monkeypatch, build, actor, zoned_actor, lack):
    features = probe_features()._replace(**{lack: False})
    monkeypatch.setattr(plan, "probe_features", lambda: features)

    report = trace_here(
        script(actor, "phase one burn 0.1 phase two touch 8"), events=("page-faults",)
    )
    _, one, two = report.phases
    assert one.metrics.cpu_s == near(0.1)
    assert two.metrics.counters["page-faults"] == pytest.approx(two.metrics.page_faults, abs=3)

    report = trace_here([build("awkward_names"), "linger"])
    assert [phase.name for phase in report.phases][1:3] == ["untouched", "straddling"]

    zones = (FunctionZone("touch_memory"),)
    text = "zone outer [ repeat 3 [ touch 1 ] sleep 0.1 ]"
    report = trace_here(script(zoned_actor, text), function_zones=zones, events=("page-faults",))
    outer, inner = report.zones
    assert (outer.spans, inner.path, inner.spans) == (1, ("outer", "touch_memory"), 3)
    assert inner.metrics.counters["page-faults"] == pytest.approx(768, abs=5)


@pytest.mark.slow
def test_nothing_stays_in_the_maps_for_processes_that_are_gone(actor):
    def inspect(ledger):
        assert ledger.state().timelines_created == 3001
        timelines = ledger.object.map("timelines").batches(delete=False)
        assert sum(len(keys) // 8 for keys, _ in timelines) == 1  # the root's
        for name in ("accounts_0", "accounts_1"):
            assert not any(keys for keys, _ in ledger.object.map(name).batches(delete=False)), name

    # More marking processes than the map of timelines could hold at once.
    text = "phase top repeat 3000 [ fork [ phase own fork [ ] join ] join ]"
    report = trace_here(script(actor, text), inspect)
    assert report.phases[-1].occurrences == 3000
    assert not any(report.lost.values())


@pytest.mark.noisy
def test_a_full_map_spills_and_the_total_stays_whole(plain_actor):
    text = "await repeat 17000 [ fork [ ] join ] say done await"
    with started(*script(plain_actor, text)) as target, attached("--pid", target.pid) as tracer:
        before_s = tree_cpu_s(target.pid)
        tracer.process.send_signal(signal.SIGSTOP)
        release(target)
        target.stdout.readline()
        used_s = tree_cpu_s(target.pid) - before_s
        tracer.process.send_signal(signal.SIGCONT)
        report = tracer.report(signal.SIGINT)
    assert list(losses(report)) == ["accounts"]
    assert "(other)" in {process["name"] for process in report["processes"]}
    assert report["total"]["cpu_s"] == pytest.approx(used_s, rel=0.05)


def tree_cpu_s(pid):
    with open(f"/proc/{pid}/stat") as file:
        return sum(map(int, file.read().rpartition(")")[2].split()[11:15])) / os.sysconf(
            "SC_CLK_TCK"
        )
