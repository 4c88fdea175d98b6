"""Sampling against the real kernel."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
from bisect import bisect
from itertools import accumulate
from pathlib import Path

import psutil
import pytest

from jtrace.kernel.syscalls import pidfd_open

from support.machine import OWN_PIDS
from support.running import (
    JTRACE,
    assert_one_line_error,
    attached,
    by_name,
    checked,
    has_note,
    jtrace,
    losses,
    release,
    started,
    trace,
    wait_until,
)
from support.stacks import adding_up, cpu_s_under, trace_stacks

pytestmark = pytest.mark.usefixtures("kernel")

FRAME_POINTERS = "-fno-omit-frame-pointer"
NOBODY = 65534


@pytest.fixture(scope="module")
def hot(build):
    return build("hot_functions", FRAME_POINTERS, "-DMARKERS")


@pytest.mark.noisy
def test_a_three_to_one_split_comes_out_in_each_phase_and_replays_without_the_program(
    hot, private_copy, tmp_path
):
    program, recording = private_copy(hot), tmp_path / "run.jtrace"
    report = trace_stacks(program, 0.8, "phases", options=["-o", recording])
    for phase, share in (("first", 0.75), ("second", 0.25)):
        heavy_s, light_s = (
            cpu_s_under(report, "main", "split", (name, program.name), phase=phase)
            for name in ("heavy", "light")
        )
        assert heavy_s / (heavy_s + light_s) == pytest.approx(share, abs=0.03)
        assert heavy_s + light_s > 0.7
    assert cpu_s_under(report, "other") == cpu_s_under(report, "other", phase="threaded") > 0.07
    assert cpu_s_under(report, "heavy", phase="threaded") == 0
    assert not losses(report)
    assert not has_note(report, "frame pointers")

    program.unlink()
    assert json.loads(jtrace("report", recording, "--format", "json").stdout) == report
    assert "heavy " in jtrace("report", recording).stdout
    folded = jtrace("report", recording, "--format=folded", "--weight=energy", "--phase=first")
    energy_uj = sum(int(line.rpartition(" ")[2]) for line in folded.stdout.splitlines())
    assert energy_uj == round(1e6 * by_name(report["phases"])["first"]["energy_j"])


@pytest.mark.noisy
def test_brief_processes_execs_and_files_that_vanish_are_named(hot, build, tmp_path):
    flags = FRAME_POINTERS, "-no-pie", "-Drecurse=_ZN3geo7recurseEid"
    fixed = shutil.copy(build("hot_functions", *flags), tmp_path / "fixed")
    doomed = shutil.copy(hot, tmp_path / "doomed")
    brief = shutil.copy(hot, tmp_path / "brief")
    script = (
        f"for i in $(seq 60); do {brief} 0.002; done; "
        f"{hot} 0.1 exec {fixed} 0.1 deep; {doomed} 0.3 vanish"
    )
    report = trace_stacks("sh", "-c", script)
    assert cpu_s_under(report, "main", "split", ("heavy", "brief")) > 0.03
    assert cpu_s_under(report, "main", ("light", hot.name)) > 0.06
    assert cpu_s_under(report, "(too deep)", ("geo::recurse(int, double)", "fixed")) > 0.06
    assert cpu_s_under(report, ("light", "fixed")) == 0
    assert cpu_s_under(report, "main", ("heavy", "doomed")) > 0.2


def test_libraries_that_take_turns_at_one_address_stay_apart(hot, build, tmp_path):
    library = build("hot_functions", FRAME_POINTERS, "-shared", "-fPIC")
    copies = [shutil.copy(library, tmp_path / name) for name in ("one.so", "two.so")]
    report = trace_stacks(hot, 0.3, "load", *copies, options=["--interval", "0.05"])
    for copy in copies:
        assert 0.1 < cpu_s_under(report, "main", ("other", copy.name)) < 0.5


def test_a_container_s_program_and_its_perf_map_are_read_after_it_is_gone(hot):
    script = (
        f"exec 3<{hot} && mount -t tmpfs none /tmp && cat <&3 >/tmp/inside && "
        "chmod +x /tmp/inside && /tmp/inside 0.3 && /tmp/inside 0.3 generate 'py::f <b>;x'"
    )
    report = trace_stacks("unshare", "--mount", "--pid", "--fork", "sh", "-c", script)
    assert cpu_s_under(report, "split", ("heavy", "inside")) > 0.15
    assert cpu_s_under(report, ("py::f <b>;x", "[jit]")) > 0.2


def test_code_that_a_jvm_names_at_exit_is_named_in_each_part_of_the_recording(
    hot, library, tmp_path
):
    jvm, recording = shutil.copy(library, tmp_path / "libjvm.so"), tmp_path / "run.jtrace"
    command = hot, 0.4, "name-at-exit", "int App.run()", jvm, "-XX:+DumpPerfMapAtExit"
    report = trace_stacks(*command, options=["--interval", "0.05", "-o", recording])
    Path(f"/tmp/perf-{report['processes'][0]['pid']}.map").unlink()
    assert cpu_s_under(report, "int App.run()") > 0.3
    assert cpu_s_under(report, "light") > 0.3

    spent_s = list(accumulate(stretch["cpu_s"] for stretch in report["history"]))
    end_s = report["history"][bisect(spent_s, 0.1)]["end_s"]
    early, late = (
        adding_up(json.loads(jtrace("report", recording, "--format=json", flag, end_s).stdout))
        for flag in ("--to", "--from")
    )
    assert cpu_s_under(early, "int App.run()") > 0.07
    for name in ("int App.run()", "light"):
        parts_s = cpu_s_under(early, name) + cpu_s_under(late, name)
        assert parts_s == pytest.approx(cpu_s_under(report, name), abs=0.04)


def test_notes_name_the_fix_for_what_is_missing(build, hot, tmp_path):
    bare = shutil.copy(build("hot_functions", "-fomit-frame-pointer"), tmp_path / "bare")
    subprocess.run(["strip", bare], check=True)
    report = trace_stacks("sh", "-c", f"{bare} 0.2; {hot} 0.2 generate")
    assert cpu_s_under(report, "(cut short)", "[bare]") > 0.15
    assert has_note(report, "-fno-omit-frame-pointer")
    assert has_note(report, "without symbols, mostly in bare")
    assert has_note(report, "no perf map")


def test_several_events_are_sampled_at_once_with_kernel_frames(hot):
    options = ["--stack-event", "page-faults,cache-misses", "--frequency", "1999"]
    report = trace_stacks(hot, 0.3, "faults", options=options)
    clock, *others = report["sampling"]["events"]
    assert clock in ("cycles", "cpu-clock")
    assert report["sampling"]["frequency_hz"] == 1999
    assert ("cache-misses" in others) != has_note(report, "cache-misses is not sampled")
    most = max(report["functions"], key=lambda function: function["self_events"]["page-faults"])
    assert most["name"] == "main"
    assert cpu_s_under(report, ("handle_mm_fault", "[kernel]")) > 0
    assert all((row["cpu_s"] is None) == (row["event"] != clock) for row in report["stacks"])


def test_a_tracepoint_is_left_out_with_a_note():
    if "tracefs" not in Path("/proc/filesystems").read_text():
        pytest.skip("the kernel has no tracefs")
    script = (
        "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; "
        f"{JTRACE} run --stack-event sched:sched_switch --json - true"
    )
    result = subprocess.run(["unshare", "--mount", "sh", "-c", script], capture_output=True)
    assert has_note(json.loads(result.stdout), "sched:sched_switch is not sampled")


def test_attach_names_the_brief_children_of_a_process_that_was_there_before(hot):
    with started(hot, 0.003, "forks", 60) as parent:
        wait_until(lambda: psutil.Process(parent.pid).status() == psutil.STATUS_SLEEPING)
        with attached("--pid", parent.pid, "-D", "stacks=true") as tracer:
            release(parent)
            report = adding_up(tracer.report())
    assert cpu_s_under(report, "main", ("heavy", hot.name)) > 0.08


@pytest.mark.alone
def test_top_samples_all_that_it_can_see(hot):
    # In a PID namespace of its own, it reads the stacks of no program but these.
    script = f"{hot} 100 & {JTRACE} top --stacks --json - --count 5 --interval 0.3"
    command = [*OWN_PIDS, "sh", "-c", script]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    reports = [adding_up(checked(json.loads(line))) for line in lines]
    assert sum(cpu_s_under(report, "split", "heavy") for report in reports) > 0


def test_the_archive_holds_each_file_by_build_id_and_belongs_to_the_user(hot, public_folder):
    folder = public_folder / "archives"
    folder.mkdir()
    os.chown(folder, NOBODY, NOBODY)
    environment = {**os.environ, "SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    trace(hot, 0.05, options=["--archive", "-o", folder / "a.jtrace"], env=environment)
    archive = folder / "a.jtrace.archive"
    notes = subprocess.run(["readelf", "-n", hot], capture_output=True, text=True).stdout
    build_id = notes.partition("Build ID: ")[2].split()[0]
    assert (archive / ".build-id" / build_id[:2] / build_id[2:]).read_bytes() == hot.read_bytes()
    assert f"{build_id} {hot}\n" in (archive / "index.txt").read_text()
    assert {path.stat().st_uid for path in (archive, *archive.rglob("*"))} == {NOBODY}

    refused = jtrace("run", "--archive", public_folder / "no", "--", hot, 0, env=environment)
    assert_one_line_error(refused, 125, "cannot write to", "--archive")


def test_the_trace_outlives_its_sampling_process_but_not_the_other_way_round(hot):
    with started(hot, 0, "forks", 0) as target:
        with attached("--pid", target.pid, "--stacks") as tracer:
            (sampling,) = psutil.Process(tracer.process.pid).children()
            sampling.kill()
            report = adding_up(tracer.report(stop_with=signal.SIGINT))
        assert has_note(report, "the sampling process ended")

        with attached("--pid", target.pid, "--stacks") as tracer:
            (sampling,) = psutil.Process(tracer.process.pid).children()
            exit_fd = pidfd_open(sampling.pid)
            tracer.process.kill()
            assert select.select([exit_fd], [], [], 30)[0]
            os.close(exit_fd)


def test_a_trace_without_stacks_imports_none_of_their_code():
    command = [sys.executable, "-X", "importtime", "-m", "jtrace", "run", "--json", "-", "true"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = [line.split("|")[-1].strip() for line in result.stderr.splitlines() if "|" in line]
    assert "jtrace.tracer" in modules
    assert not [name for name in modules if "stack" in name or "cxxfilt" in name]
    assert "stacks" not in json.loads(result.stdout)
