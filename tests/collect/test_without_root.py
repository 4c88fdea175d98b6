"""What is particular to `--backend perf`. Tests marked `on_both_backends` have the rest."""

import ctypes
import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from jtrace import zone
from jtrace.target import channel

from support.api import python, run_python
from support.gpus import FULL_W, Driver, assert_gpus_add_up, gpu_program
from support.machine import require_host_pids, usage_s
from support.rapl import Zone
from support.running import (
    BECOME,
    JTRACE,
    assert_one_line_error,
    attached,
    by_name,
    by_path,
    checked,
    has_note,
    jtrace,
    losses,
    release,
    script,
    started,
    trace,
    zone_figures,
)
from support.terminal import on_terminal

pytestmark = pytest.mark.usefixtures("kernel")

BURN = """
import asyncio, json, os, time, jtrace
def burn(cpu_s):
    end_s = time.thread_time() + cpu_s
    while time.thread_time() < end_s:
        pass
"""


def cpu_by_phase(report):
    return {phase["name"]: phase["cpu_s"] for phase in report["phases"][1:]}


def within_3_percent(figures):
    return pytest.approx(figures, rel=0.03, abs=0.005)


@pytest.mark.usefixtures("as_nobody")
class TestAsNobody:
    @pytest.mark.noisy
    def test_phases_of_a_c_program_and_its_workers(self, zoned_actor):
        text = (
            "phase load burn 0.3 phase pool repeat 3 [ fork [ burn 0.1 ] ] join "
            "phase threads thread [ burn 0.15 ] thread [ burn 0.15 ] join "
            "phase end fork [ phase own burn 0.3 ] join"
        )
        report = trace(*script(zoned_actor, text))
        assert report["backend"] == "perf"
        assert "BPF needs root" in report["notes"][0]
        expected = {"load": 0.3, "pool": 0.3, "threads": 0.3, "end": 0, "own": 0.3}
        assert cpu_by_phase(report) == within_3_percent(expected)
        assert len([p for p in report["processes"] if p["pid"] and p["exited"]]) == 5
        assert not losses(report)

    @pytest.mark.noisy
    def test_phases_and_tasks_of_a_python_program_where_perf_is_forbidden(self, monkeypatch):
        monkeypatch.setenv("FORBID_PERF_EVENTS", "1")
        code = """
async def work(name, cpu_s):
    with jtrace.zone(name):
        for _ in range(10):
            burn(cpu_s / 10)
            await asyncio.sleep(0)
async def both():
    await asyncio.gather(work("short", 0.1), work("long", 0.2))
with jtrace.phase("load"):
    burn(0.3)
with jtrace.phase("serve"):
    asyncio.run(both())
"""
        options = ["-e", "page-faults,alignment-faults"]
        report = trace("sh", "-c", '"$@"; true', "-", *python(BURN + code), options=options)
        assert cpu_by_phase(report) == within_3_percent({"load": 0.3, "serve": 0.3})
        assert zone_figures(report, "cpu_s") == within_3_percent({"short": 0.1, "long": 0.2})
        total = report["total"]
        assert total["counters"] == {"page-faults": total["page_faults"], "alignment-faults": None}
        assert has_note(report, "perf_event_open is forbidden")

    def test_perf_events_follow_phases_and_are_unknown_for_other_parts(self, zoned_actor):
        # The counters are read a moment after each marker, so no work is put near one.
        text = "phase a sleep 0.2 zone z [ touch 20 ] sleep 0.2"
        text += " phase b sleep 0.2 fork [ touch 40 ] join"
        report = trace(*script(zoned_actor, text), options=["-e", "minor-faults:u"])
        if report["total"]["counters"]["minor-faults:u"] is None:
            pytest.skip("perf_event_open is forbidden")
        for phase in report["phases"][1:]:
            counted = phase["counters"]["minor-faults:u"]
            assert counted == pytest.approx(phase["page_faults"], rel=0.05)
        for row in (*report["zones"], *report["processes"]):
            assert row["counters"] == {"minor-faults:u": None}
        assert has_note(report, "a phase's counts are estimates")

    @pytest.mark.noisy
    def test_children_that_nothing_announces_are_in_the_total(self, build, tmp_path):
        silent = build("actor", "-DSTATIC", "-static")
        text = "repeat 100 [ fork [ burn 0.002 ] fork [ fork [ burn 0.002 ] join ] join ]"
        report = trace(build("measure"), tmp_path / "wait4", *script(silent, text))
        truth = json.loads((tmp_path / "wait4").read_text())["command"]
        assert report["total"]["cpu_s"] == pytest.approx(truth["cpu_s"], rel=0.02)
        assert by_name(report["processes"])["(children of actor)"]["pid"] is None

    def test_markers_that_cannot_be_heard_get_a_note(self, actor):
        report = trace(actor, "phase", "unheard")
        assert [phase["name"] for phase in report["phases"]] == ["(start)"]
        assert has_note(report, "markers are not seen")

    def test_a_program_that_sandboxes_itself_is_not_killed(self, build, plain_actor):
        sandbox = build("sandbox")
        command = "sh", "-c", '"$0" && "$0" "$1" sleep 1.1', sandbox, plain_actor
        assert has_note(trace(*command), "seccomp filter")

    @pytest.mark.noisy
    def test_the_children_of_a_silent_parent_count_once(self, build, plain_actor, tmp_path):
        silent = build("measure", "-static")
        loop = 'for i in 1 2 3 4 5 6 7 8 9 10; do "$0" /dev/null "$1" burn 0.01; done'
        command = build("measure"), tmp_path / "wait4", "/bin/sh", "-c", loop, silent, plain_actor
        report = trace(*command)
        truth_s = sum(x["cpu_s"] for x in json.loads((tmp_path / "wait4").read_text()).values())
        assert report["total"]["cpu_s"] == pytest.approx(truth_s, abs=0.005)

    @pytest.mark.noisy
    def test_nested_traces_both_hear_the_command_and_name_their_back_end(self, zoned_actor):
        inner = JTRACE, "run", "--json", "-", "--", *script(zoned_actor, "phase a burn 0.05")
        result = jtrace("run", "--json", "-", "--", *inner)
        reports = [checked(json.loads(line)) for line in result.stdout.splitlines()]
        assert list(map(cpu_by_phase, reports)) == [within_3_percent({"a": 0.05})] * 2
        assert result.stderr.splitlines()[:2] == [f"jtrace: {reports[0]['notes'][0]}"] * 2

    def test_a_suite_skips_the_steps_that_need_bpf(self, tmp_path):
        (tmp_path / "build").mkdir()
        shutil.copy("/bin/true", tmp_path / "build")
        result = jtrace("suite", tmp_path / "build", "-o", tmp_path / "results")
        assert result.returncode == 0, result.stderr
        assert "script and archive are skipped" in result.stderr

    def test_tokens(self, plain_actor):
        text = "say __LOAD__ burn 0.3 say __SAVE__ burn 0.3"
        report = trace(*script(plain_actor, text), options=["--tokens"])
        assert cpu_by_phase(report) == pytest.approx({"LOAD": 0.3, "SAVE": 0.3}, abs=0.02)

    def test_attach_follows_orphans_and_knows_no_switches(self, plain_actor):
        text = (
            "burn 0.1 say ready await fork [ fork [ burn 0.2 say done sleep 60 ] ] "
            "repeat 20 [ fork [ burn 0.01 ] join ] say done sleep 60"
        )
        with started(*script(plain_actor, text)) as target:
            target.stdout.readline()
            with attached("--pid", target.pid) as tracer:
                assert "Using --backend perf" in tracer.process.stderr.readline()
                release(target)
                target.stdout.readline(), target.stdout.readline()
                report = tracer.report(signal.SIGINT)
        # Older kernels tell only the privileged of forks.
        expected_s = 0.2 if has_note(report, "orphaned") else 0.4
        assert expected_s - 0.02 <= report["total"]["cpu_s"] <= 0.45
        assert report["total"]["context_switches"] is None

    @pytest.mark.noisy
    def test_a_session_has_phases_zones_and_forks(self):
        code = """
jtrace.phase("before")
with jtrace.Profiler().session() as outer:
    with jtrace.Profiler().session(), jtrace.phase("in both"):
        pass
    jtrace.phase("in one")
with jtrace.Profiler().session() as session:
    burn(0.05)
    with jtrace.phase("work"), jtrace.zone("all"):
        burn(0.2)
        if not os.fork():
            burn(0.1)
            os._exit(0)
        os.wait()
assert not jtrace.markers.probes.is_traced()
print(json.dumps([[phase.name for phase in outer.phases], session.report.to_dict()]))
"""
        names, report = json.loads(run_python(python(BURN + code)).stdout)
        assert names == ["before", "in both", "before", "in one"]
        assert "python3" in report["notes"][0]
        assert not has_note(report, "(children of")
        phases = by_name(checked(report)["phases"])
        assert phases["work"]["cpu_s"] == pytest.approx(0.3, abs=0.012)
        assert phases["before"]["cpu_s"] == pytest.approx(0.05, abs=0.012)
        assert by_path(report)["all"]["cpu_s"] == pytest.approx(0.2, abs=0.008)

    @pytest.mark.noisy
    def test_a_stopped_tracer_never_blocks_the_program(self, zoned_actor):
        text = "say ready await repeat 150000 [ begin z end ] phase last burn 0.05 say done"
        command = JTRACE, "run", "--json", "-", "--", *script(zoned_actor, text)
        with started(*command, stderr=subprocess.DEVNULL) as tracer:
            tracer.stdout.readline()
            tracer.send_signal(signal.SIGSTOP)
            release(tracer)
            assert tracer.stdout.readline() == "done\n"
            tracer.send_signal(signal.SIGCONT)
            report = checked(json.loads(tracer.stdout.readline()))
        seen = by_path(report)["z"]
        assert 2 * seen["count"] - seen["unfinished"] + report["lost"]["zone_markers"] == 300_000
        assert has_note(report, "zones were followed only")
        assert cpu_by_phase(report) == within_3_percent({"last": 0.05})

    def test_a_killed_tracer_leaves_no_memory_behind(self, zoned_actor):
        def segments():
            rows = map(str.split, Path("/proc/sysvipc/shm").read_text().splitlines())
            return [row for row in rows if row[4] == str(tracer.pid)]

        text = "say ready await repeat 1000 [ phase p ] say done"
        with started(JTRACE, "run", "--", *script(zoned_actor, text)) as tracer:
            tracer.stdout.readline()
            assert len(segments()) == 1
            tracer.kill()
            release(tracer)
            assert tracer.stdout.read() == "done\n"
            time.sleep(0.05)
            assert not segments()

    @pytest.mark.alone
    @pytest.mark.noisy
    def test_gpu_joules_stay_measured_where_rapl_is_unreadable(self, build, tmp_path, monkeypatch):
        require_host_pids("without BPF, a GPU's users can be told")
        Driver(build("nvml", "-shared", "-fPIC"), tmp_path / "driver", monkeypatch)
        (tmp_path / "driver/history").chmod(0o666)
        (Zone(tmp_path, "intel-rapl:0", "package-0").folder / "energy_uj").chmod(0o400)
        program = gpu_program('jtrace.phase("train"); work(1.3); jtrace.phase("end")')
        report = assert_gpus_add_up(trace(*program, options=["--sysfs", tmp_path]))
        train, energy = by_name(report["phases"])["train"], report["energy"]
        assert train["gpu_energy_j"] == pytest.approx(FULL_W * train["wall_s"], rel=0.15)
        assert (energy["basis"], report["gpus"][0]["method"]) == ("estimated", "counter")
        assert train["energy_j"] < energy["machine_j"] < train["gpu_energy_j"]

    @pytest.mark.alone
    def test_top_opens(self, plain_actor):
        with started(plain_actor, "name", "spinner", "spin"), on_terminal(JTRACE, "top") as top:
            top.expect("spinner")
            top.type("q")
            assert top.finish() == 0

    def test_doctor_names_the_least_privilege(self):
        result = jtrace("doctor")
        assert "NO   tracing" in result.stdout
        assert "yes  without root" in result.stdout
        assert "CAP_BPF and CAP_PERFMON" in result.stdout


def test_the_proc_of_another_pid_namespace_is_refused():
    command = "unshare", "-pf", JTRACE, "run", "--backend", "perf", "true"
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert_one_line_error(result, 125, "its own PID namespace")


def test_a_process_that_proc_hides_is_refused(as_nobody):
    hide = "unshare", "-m", "sh", "-c", 'mount -t proc -o hidepid=2 proc /proc && exec "$@"', "-"
    command = *hide, *BECOME, JTRACE, "attach", "--pid", str(os.getpid()), "--duration", "1"
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert_one_line_error(result, 1, "/proc hides process")


def test_a_scribbled_ring_gives_no_absurd_event():
    chance, kept = random.Random(1), 0
    with closing(channel.Channel()) as ring:
        leave = channel.join(ring.address)
        events = ring._ring + ctypes.sizeof(ring._header) + 8
        try:
            for _ in range(50):
                for _ in range(20):
                    with zone("z"):
                        pass
                # Among the events that wait, as a stray pointer of the program's would.
                tail, head = ring._header.tail, ring._header.head
                for at in (chance.randrange(tail, head) % 2**25 for _ in range(40)):
                    ctypes.memmove(events + at, chance.randbytes(8), 8)
                for event in ring.events(is_last=True):
                    kept += 1
                    assert event.kind <= channel.Kind.EXITING
                    assert 0 < event.pid <= 2**22
                    assert event.time_ns <= time.monotonic_ns()
                    assert max(event.usage) < 2**58
        finally:
            leave()
        assert kept > 500
        assert ring.dropped_others > 100


@pytest.mark.noisy
def test_a_cgroups_total_has_even_what_no_reading_saw(plain_actor, new_cgroup):
    cgroup = new_cgroup()
    brief = script(plain_actor, "enter {procs} burn 0.02", procs=cgroup / "cgroup.procs")
    with attached("--cgroup", cgroup, "--backend", "perf") as tracer:
        for _ in range(10):
            subprocess.run(brief, check=True)
        report = tracer.report(signal.SIGINT)
    assert report["total"]["cpu_s"] == pytest.approx(usage_s(cgroup), abs=0.011)


def test_taskstats_name_brief_processes(plain_actor):
    require_host_pids("the kernel tells of exits")
    text = "say ready await repeat 30 [ fork [ name brief burn 0.003 ] join ] say done await"
    with started(*script(plain_actor, text)) as target:
        target.stdout.readline()
        with attached("--pid", target.pid, "--backend", "perf") as tracer:
            release(target)
            target.stdout.readline()
            report = tracer.report(signal.SIGINT)
    brief = [process["cpu_s"] for process in report["processes"] if process["name"] == "brief"]
    assert brief == pytest.approx([0.0035] * 30, abs=0.0015)


class TestAProcessWhoseMainThreadHasEnded:
    def test_has_phases_and_memory_under_run(self, build, include_flag):
        report = trace(build("headless", include_flag), options=["--backend", "perf"])
        work = by_name(report["phases"])["work"]
        assert work["cpu_s"] >= 0.3
        assert 40 << 20 < work["peak_rss_bytes"] < 50 << 20

    def test_has_time_and_memory_under_attach(self, build, include_flag):
        with started(build("headless", include_flag)) as target:
            target.stdout.readline()
            with attached("--pid", target.pid, "--backend", "perf") as tracer:
                release(target)
                target.stdout.readline()
                report = tracer.report(signal.SIGINT)
        (process,) = report["processes"]
        assert process["cpu_s"] >= 0.3
        assert 40 << 20 < process["peak_rss_bytes"] < 50 << 20
