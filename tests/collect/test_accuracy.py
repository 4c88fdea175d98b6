"""Totals against the kernel's own figures."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.backends import on_both_backends
from support.machine import ROOT, two_cpus
from support.running import attached, by_name, jtrace, losses, near, release, script, started, trace

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.alone]

MEBIBYTE = 1 << 20


@pytest.fixture
def measure(build, plain_actor, tmp_path):
    def both_figures(text, **values):
        figures = tmp_path / "wait4.json"
        report = trace(build("measure"), figures, *script(plain_actor, text, **values))
        return report, json.loads(figures.read_text())

    return both_figures


@pytest.mark.usefixtures("busy_neighbours")
@pytest.mark.parametrize(
    ("text", "tasks"),
    [
        pytest.param("burn 1", 1, id="spinner"),
        pytest.param("repeat 700 [ burn 0.001 sleep 0.001 ]", 1, id="sleeper"),
        pytest.param("thread [ burn 0.2 ] " * 8 + "join", 9, id="threads"),
        pytest.param(
            "repeat 250 [ repeat 4 [ fork [ burn 0.005 ] ] join ]",
            1001,
            id="field_case_1000_children_of_5_ms",
            marks=pytest.mark.slow,
        ),
    ],
)
@on_both_backends
@pytest.mark.noisy
def test_totals_match_wait4(measure, text, tasks):
    report, figures = measure(text)
    total, command, own = report["total"], figures["command"], figures["own"]

    assert total["cpu_s"] == pytest.approx(command["cpu_s"], rel=0.01)
    # The wrapper is traced too. Its own figures start before its exec, so they are a bound.
    wrapper = by_name(report["processes"])["measure"]
    assert wrapper["page_faults"] < 200
    assert total["page_faults"] - wrapper["page_faults"] == pytest.approx(
        command["page_faults"], rel=0.02
    )
    switches = total["context_switches"] - wrapper["context_switches"]
    assert (
        0.98 * command["context_switches"] <= switches <= 1.02 * command["context_switches"] + tasks
    )
    assert wrapper["context_switches"] <= own["context_switches"] + 5
    assert all(process["exited"] for process in report["processes"])
    assert not losses(report)


def test_the_launcher_is_not_charged(build, plain_actor):
    total = trace(plain_actor)["total"]
    # A forked Python has hundreds of faults and over 8 MiB before it gets to exec.
    assert total["page_faults"] < 150
    assert 0 < total["peak_rss_bytes"] < 4 * MEBIBYTE


@pytest.mark.parametrize("text", ["touch 100", "keep 100", "fork [ touch 100 ] touch 40 join"])
@on_both_backends
def test_peak_rss_is_the_largest_process(measure, text):
    report, figures = measure(text)
    assert report["total"]["peak_rss_bytes"] == pytest.approx(
        figures["command"]["peak_rss_bytes"], rel=0.02
    )


@on_both_backends
def test_storage_io_matches_wait4(measure, request):
    # A temporary folder may be in memory.
    path = Path("/var/tmp") / f"jtrace-test-{time.time_ns()}"
    request.addfinalizer(path.unlink)
    report, figures = measure("disk {path} 8", path=path)
    if not figures["command"]["write_bytes"]:
        pytest.skip("/var/tmp is not on a disk")
    actor = by_name(report["processes"])["actor"]
    assert actor["write_bytes"] == figures["command"]["write_bytes"] >= 8 * MEBIBYTE
    assert actor["read_bytes"] == figures["command"]["read_bytes"]


@on_both_backends
@pytest.mark.noisy
def test_a_process_is_followed_across_exec_from_another_thread(plain_actor, build):
    text = "burn 0.05 thread [ burn 0.05 exec {next} name renamed burn 0.1 ] sleep 10"
    (process,) = trace(*script(plain_actor, text, next=plain_actor))["processes"]
    assert process["name"] == "renamed"
    assert process["cpu_s"] == pytest.approx(0.2, abs=0.01)


@on_both_backends
@pytest.mark.noisy
def test_a_process_outlives_its_main_thread(plain_actor):
    (process,) = trace(
        *script(plain_actor, "thread [ name worker sleep 0.1 burn 0.2 ] end-thread")
    )["processes"]
    assert (process["name"], process["exited"]) == ("actor", True)
    assert process["cpu_s"] == pytest.approx(0.2, abs=0.01)


@pytest.mark.noisy
def test_orphans_are_followed(plain_actor):
    report = trace(
        *script(plain_actor, "fork [ fork [ sleep 0.05 burn 0.2 say done ] ] join sleep 1.5")
    )
    assert report["total"]["cpu_s"] == pytest.approx(0.2, abs=0.01)


@pytest.mark.noisy
def test_attach_counts_from_now_with_existing_descendants(plain_actor):
    text = "burn 0.2 fork [ fork [ burn 0.1 say ready await burn 0.3 ] join ] await burn 0.2 join"
    with started(*script(plain_actor, text)) as target, started(plain_actor, "burn", "60"):
        target.stdout.readline()
        with attached("--pid", target.pid) as tracer:
            release(target, waiters=2)
            report = tracer.report()
    assert len(report["processes"]) == 3
    assert report["total"]["cpu_s"] == near(0.5)
    assert report["exit_code"] is None


@on_both_backends
def test_a_sleeping_target_is_listed_with_its_memory(plain_actor):
    with started(*script(plain_actor, "keep 30 say ready await")) as target:
        target.stdout.readline()
        with attached("--pid", target.pid, "--duration", "0.2") as tracer:
            report = tracer.report()
    (process,) = report["processes"]
    assert (process["pid"], process["cpu_s"], process["exited"]) == (target.pid, 0, False)
    assert process["peak_rss_bytes"] == pytest.approx(31 * MEBIBYTE, abs=2 * MEBIBYTE)


def scheduler_s(process):
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


@pytest.mark.whole_machine
def test_field_case_a_pinned_spinner_is_seen_in_every_window(plain_actor):
    with started(*script(plain_actor, "pin {cpu} say ready spin", cpu=two_cpus()[1])) as target:
        target.stdout.readline()
        output = jtrace("top", "--json", "-", "--interval", "0.1", "--count", "8").stdout
    reports = list(map(json.loads, output.splitlines()))
    assert len(reports) == 8
    for report in reports:
        assert (
            0 < by_name(report["processes"], "pid")[target.pid]["cpu_s"] <= report["wall_s"] + 0.01
        )


@pytest.mark.whole_machine
@pytest.mark.noisy
def test_field_case_a_spinner_beside_a_1_ms_run_and_sleep_loop(plain_actor):
    def pinned(work):
        text = f"pin {two_cpus()[1]} say ready await {work} say done await"
        return started(*script(plain_actor, text))

    with pinned("burn 0.3") as spinner, pinned("repeat 300 [ burn 0.001 sleep 0.001 ]") as sleeper:
        both = spinner, sleeper
        assert [each.stdout.readline() for each in both] == ["ready\n"] * 2
        with attached("--all") as tracer:
            before_s = list(map(scheduler_s, both))
            for each in both:
                release(each)
            assert [each.stdout.readline() for each in both] == ["done\n"] * 2
            report = tracer.report(signal.SIGINT)
        rows = by_name(report["processes"], "pid")
        for each, start_s in zip(both, before_s, strict=True):
            assert rows[each.pid]["cpu_s"] == pytest.approx(scheduler_s(each) - start_s, rel=0.01)
    assert not [row for row in report["processes"] if row["name"].startswith("swapper")]


def test_a_spinner_that_never_switches_is_counted_up_to_the_end(plain_actor):
    with started(
        *script(plain_actor, "pin {cpu} say ready await spin", cpu=two_cpus()[1])
    ) as target:
        target.stdout.readline()
        with attached("--pid", target.pid) as tracer:
            before_s = scheduler_s(target)
            release(target)
            time.sleep(0.6)
            at_least_s = scheduler_s(target) - before_s
            report = tracer.report(signal.SIGINT)
            at_most_s = scheduler_s(target) - before_s
    assert at_least_s <= report["total"]["cpu_s"] <= min(at_most_s + 0.01, report["wall_s"])


@pytest.mark.noisy
def test_software_counters_agree_with_the_scheduler(actor):
    text = "phase first touch 20 phase second touch 40 phase end"
    report = trace(*script(actor, text), options=["-e", "page-faults,minor-faults:u"])
    phases = by_name(report["phases"])
    for name, mebibytes in (("first", 20), ("second", 40)):
        faults = phases[name]["page_faults"]
        assert faults >= mebibytes * MEBIBYTE / 65536
        assert phases[name]["counters"] == {
            "page-faults": pytest.approx(faults, abs=3),
            "minor-faults:u": pytest.approx(faults, abs=3),
        }


def test_a_storm_of_processes_merges_by_name(plain_actor):
    report = trace(*script(plain_actor, "repeat 3000 [ fork [ name brief ] join ]"))
    listed = [process for process in report["processes"] if process["pid"] is not None]
    (merged,) = (process for process in report["processes"] if process["pid"] is None)
    assert len(listed) == 1000
    assert (merged["name"], merged["count"]) == ("brief", 2001)


@pytest.mark.slow
def test_a_short_soak_stays_flat_and_right(new_cgroup):
    new_cgroup()  # skips without cgroup v2
    # jtrace's bounded tables are still filling, so memory gets more slack than in `make soak`.
    options = "--seconds", "5", "--processes", "10000", "--slack-kb", "12000"
    command = [sys.executable, "-m", "benchmarks.soak", *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
