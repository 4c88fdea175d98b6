import json
import os
import re
import signal
import subprocess
import time
import warnings

import pytest

import jtrace
from jtrace import JtraceError, Profiler

from support.api import (
    MEBIBYTE,
    assert_adds_up,
    example,
    has_ended,
    names,
    python,
    run_python,
    values,
    workers_of,
)
from support.machine import NOBODY
from support.rapl import Zone, drawing
from support.running import by_name, checked, near, script, started, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:energy is estimated")


@pytest.fixture
def no_rapl(tmp_path, monkeypatch):
    monkeypatch.setenv("JTRACE_SYSFS", str(tmp_path))
    return tmp_path


@pytest.mark.noisy
def test_phases_come_in_order_with_repeats_apart(kernel, actor):
    acts = "burn .02 phase a burn .1 phase b sleep .1 phase a burn .05"
    run = Profiler().profile(script(actor, acts))

    assert names(run) == names(run) == ["(start)", "a", "b", "a"]
    assert [values(phase)["proc_cpu_time"] for phase in run[1:]] == [near(0.1), near(0), near(0.05)]
    assert run[2].duration_ms >= 100
    assert [phase.count for phase in run] == [1, 1, 1, 1]
    assert run[2].start_ms == pytest.approx(run[1].start_ms + run[1].duration_ms)
    assert sum(phase.duration_ms for phase in run) == pytest.approx(run.summary.duration_ms)
    assert run.summary.exit_code == 0
    assert_adds_up(run, run.report)
    assert by_name(checked(run.report.to_dict())["phases"])["a"]["count"] == 2
    assert not workers_of()


def test_tokens_begin_phases_unless_they_are_turned_off(kernel, capfd):
    command = ["sh", "-c", "echo __ONE__; sleep .1; echo step two; sleep .1"]
    assert names(Profiler(["perf"]).profile(command)) == ["(start)", "ONE"]
    assert capfd.readouterr().out == "__ONE__\nstep two\n"
    other_pattern = Profiler(["perf"], {"token_pattern": r"step (\w+)"})
    assert names(other_pattern.profile(command)) == ["(start)", "two"]
    assert names(Profiler(["perf"], {"tokens": False}).profile(command)) == ["(start)"]


def test_every_phase_has_every_metric_once_however_brief(kernel, actor):
    run = Profiler().profile(script(actor, "phase long sleep .2 phase brief phase last sleep .1"))
    levels = ("proc_rss", "proc_pss", "proc_vm_size")
    wanted = {f"{level}_{which}" for level in levels for which in ("min", "max", "mean")}
    wanted |= {"proc_user_time", "proc_system_time", "proc_io_read_bytes", "proc_io_write_bytes"}
    wanted |= {"cgroup_cpu_time", "cgroup_io_write_bytes", "task-clock", "context-switches"}
    for phase in run:
        metrics = [metric.name for source in phase.sources for metric in source.metrics]
        assert len(set(metrics)) == len(metrics)
        assert wanted <= set(metrics), phase.name
        assert names(phase.sources) == ["rapl", "perf", "procfs", "cgroups"]
    assert run[1].metrics["proc_pss_mean"].basis == "measured"
    # The tracer forks the command, and none of its own memory may show.
    assert values(run[0])["proc_rss_max"] < 8 * MEBIBYTE


def test_a_phase_that_holds_no_reading_has_its_memory_estimated(kernel, capfd):
    # Between two markers, the tracer may preempt the program and read. Not between these tokens.
    steps = "echo __LONG__; sleep .2; echo __BRIEF__ __LAST__; sleep .1"
    _, long, brief, _ = Profiler().profile(["sh", "-c", steps])
    bases = [phase.metrics["proc_pss_mean"].basis for phase in (long, brief)]
    assert bases == ["measured", "estimated"]


def test_memory_is_summed_over_processes_and_kept_to_its_phase(kernel, actor):
    acts = "phase small sleep .1 phase big fork [ keep 60 sleep .4 ] keep 40 sleep .4 join"
    _, small, big = map(values, Profiler(["procfs"]).profile(script(actor, acts)))
    assert small["proc_rss_max"] < 8 * MEBIBYTE
    for level in ("rss", "pss", "vm_size"):
        assert 100 * MEBIBYTE <= big[f"proc_{level}_max"] < 112 * MEBIBYTE
        assert big[f"proc_{level}_min"] <= big[f"proc_{level}_mean"] <= big[f"proc_{level}_max"]


def test_a_child_that_lives_between_two_readings_is_not_missed(kernel, actor):
    profiler = Profiler(["procfs"], {"sources.procfs.poll_interval": "1h"})
    acts = "phase spike sleep .05 fork [ touch 200 ] join phase after sleep .05"
    _, spike, after = map(values, profiler.profile(script(actor, acts)))
    assert spike["proc_rss_max"] >= 199 * MEBIBYTE
    assert after["proc_rss_max"] < 8 * MEBIBYTE


def test_user_time_system_time_and_io(kernel, tmp_path):
    code = """
        import os, sys, time, jtrace
        jtrace.phase("user")
        sum(range(20_000_000))
        jtrace.phase("system")
        with open("/dev/urandom", "rb", 0) as file:
            until = time.process_time() + 0.3
            while time.process_time() < until:
                file.read(1 << 20)
        jtrace.phase("disk")
        with open(sys.argv[1], "wb") as file:
            file.write(bytes(4 << 20))
        jtrace.phase("end")
    """
    run = Profiler(["procfs"]).profile(python(code, tmp_path / "data"))
    _, user, system, disk, _ = map(values, run)
    assert user["proc_user_time"] > 4 * user["proc_system_time"]
    assert system["proc_system_time"] > 4 * system["proc_user_time"]
    assert user["proc_user_time"] + user["proc_system_time"] == pytest.approx(user["proc_cpu_time"])
    assert user["proc_io_write_bytes"] == 0
    assert disk["proc_io_write_bytes"] == by_name(run.report.rows())["disk"]["write_bytes"]


@pytest.mark.noisy
def test_several_marking_processes_keep_their_own_occurrences(kernel, actor):
    acts = "fork [ phase work burn .1 ] fork [ phase work burn .2 ] burn .05 join"
    run = Profiler().profile(script(actor, acts))
    assert names(run) == ["(start)", "work", "work"]
    assert sorted(values(phase)["proc_cpu_time"] for phase in run[1:]) == [near(0.1), near(0.2)]
    assert len({phase.pid for phase in run[1:]}) == 2
    assert_adds_up(run, run.report)


@pytest.mark.slow
def test_a_storm_of_markers_merges_and_still_adds_up(kernel, actor):
    run = Profiler().profile(script(actor, "repeat 5000 [ phase a phase b ]"))
    assert sum(phase.count for phase in run if phase.name == "a") == 5000
    assert len(run) < 10_000
    assert sum(p.duration_ms for p in run) == pytest.approx(run.summary.duration_ms, abs=2)
    assert_adds_up(run, run.report)


@pytest.mark.noisy
def test_measured_energy_adds_up_to_the_report(kernel, actor, no_rapl):
    package = Zone(no_rapl, "intel-rapl:0", "package-0")
    with drawing(package, lambda: 20), warnings.catch_warnings():
        warnings.simplefilter("error")
        run = Profiler(["rapl"]).profile(script(actor, "phase a burn .2 phase b sleep .4"))
    report = run.report.to_dict()
    for name, key in (("target", "target_j"), ("machine", "machine_j"), ("package-0", "machine_j")):
        total_j = sum(values(phase)[f"energy_{name}"] for phase in run)
        assert total_j == pytest.approx(report["energy"][key], abs=1e-4)
    assert values(run[2])["energy_machine"] == pytest.approx(20 * run[2].duration_ms / 1e3, rel=0.2)


def test_without_a_sensor_rapl_warns_once_and_names_its_estimates(kernel, no_rapl):
    profiler = Profiler(["rapl"])
    with pytest.warns(RuntimeWarning, match="estimated.*modprobe") as caught:
        runs = [profiler.profile(["true"]) for _ in range(2)]
    assert [warning.filename for warning in caught] == [__file__]
    metrics = runs[1][0].metrics.values()
    assert metrics
    assert all("estimated" in metric.name and metric.basis == "estimated" for metric in metrics)
    assert runs[1].report.rows()[0]["energy_basis"] == "estimated"


def test_an_absent_source_raises_with_the_remedy_unless_it_is_ignored(kernel, no_rapl):
    with pytest.raises(JtraceError, match=r"sources\.nvml\.ignore_on_failure"):
        Profiler(["procfs", "nvml"])
    for sources in (["rapl"], None):
        with pytest.raises(JtraceError, match="modprobe"):
            Profiler(sources, {"energy": "measured"})
    ignoring = {f"sources.{name}.ignore_on_failure": True for name in ("rapl", "amdsmi")}
    run = Profiler(["rapl", "amdsmi", "perf"], {"energy": "measured", **ignoring}).profile("true")
    assert names(run[0].sources) == ["perf"]
    assert run.report.to_dict()["energy"] is None


def test_events_are_counted_by_phase(kernel, actor):
    profiler = Profiler(["perf"], {"events": ["minor-faults"]})
    _, touch, rest = profiler.profile(script(actor, "phase touch touch 8 phase rest sleep .02"))
    assert values(touch)["minor-faults"] == pytest.approx(2048, abs=50)
    assert values(rest)["minor-faults"] < 200


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Profiler(["cgroup"]), "did you mean 'cgroups'"),
        (lambda: Profiler(3), "give a list"),
        (lambda: Profiler(define={"sources.procfs.pol_interval": 1}), "procfs.poll_interval'?"),
        (lambda: Profiler(define={"interval": "soon"}), '"100ms"'),
        (lambda: Profiler(define=["energy"]), "give a dict"),
        (lambda: Profiler(instruments=[time.time]), "not an instrument"),
        (lambda: Profiler(instruments=[jtrace.WallClock()] * 2), "two instruments"),
        (lambda: Profiler().profile([]), "not a command"),
        (lambda: Profiler().profile(["sleep", 1]), "not a command"),
        (lambda: Profiler().profile(["a\0b"]), "not a command"),
        (lambda: Profiler().attach(), "either pid= or cgroup="),
        (lambda: Profiler().attach(pid=1, cgroup="/"), "either pid= or cgroup="),
        (lambda: Profiler().attach(pid="12"), "not a PID"),
    ],
)
def test_bad_input_names_the_cause_and_the_remedy(call, words):
    with pytest.raises(JtraceError, match=re.escape(words)):
        call()


def test_exit_codes_and_a_command_that_is_not_there(kernel):
    profiler = Profiler(["perf"])
    assert profiler.profile("sh -c 'exit 3'").summary.exit_code == 3
    assert profiler.profile("sh -c 'kill -9 $$'").summary.exit_code == 137
    with pytest.raises(JtraceError, match="not found"):
        profiler.profile(["no-such-command"])
    assert not workers_of()


def test_under_sudo_the_command_is_the_invoking_users(kernel, monkeypatch, capfd):
    monkeypatch.setenv("SUDO_UID", str(NOBODY))
    Profiler(["perf"]).profile(["id", "-u"])
    Profiler(["perf"], {"use_root": True}).profile(["id", "-u"])
    assert capfd.readouterr().out.split() == [str(NOBODY), "0"]


def test_the_command_inherits_only_the_standard_streams(kernel, capfd):
    Profiler().profile(["sh", "-c", "ls /proc/$$/fd"])
    assert capfd.readouterr().out.split() == ["0", "1", "2"]


def test_nothing_is_imported_from_the_working_folder(kernel, tmp_path):
    code = """
        import os, pathlib, sys, jtrace
        profiler, activity = jtrace.Profiler(), jtrace.Activity()
        os.chdir(sys.argv[1])
        sys.path[:0] = ["", ".", os.getcwd()]
        os.environ["PYTHONPATH"] = ".:" + os.getcwd()
        profiler.profile(["true"])
        with activity:
            pass
    """
    for module in ("jtrace", "psutil", "socket", "queue", "sitecustomize"):
        (tmp_path / f"{module}.py").write_text("open('loaded', 'w')")
    run_python(python(code, tmp_path))
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_worker_ends_with_its_client(kernel, number):
    code = """
        import signal, jtrace
        signal.signal(signal.SIGINT, signal.default_int_handler)
        jtrace.Profiler(["perf"]).profile(["sh", "-c", "echo $$; exec sleep 100"])
    """
    with started(*python(code), stderr=subprocess.PIPE) as client:
        command = int(client.stdout.readline())
        (worker,) = workers_of(client.pid)
        os.kill(client.pid, number)
        client.wait(30)
        wait_until(lambda: has_ended(worker))
        assert has_ended(command) == (number == signal.SIGINT)


def test_rows_are_flat_and_names_are_escaped(kernel, actor):
    hostile = "<script>$x$\x1b[2J"
    profiler = Profiler(define={"events": "minor-faults"})
    run = profiler.profile([actor, "name", "<i>", "phase", hostile, "burn", ".01"])
    for table in ("phases", "processes", "cgroups"):
        rows = run.report.rows(table)
        assert "counters.minor-faults" in rows[0]
        assert all(row.keys() == rows[0].keys() for row in rows)
        assert not any(isinstance(value, dict | list) for row in rows for value in row.values())
    assert names(run)[1] == run.report.rows()[1]["name"] == hostile
    page = run.report._repr_html_()
    assert "<table>" in page
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "<i>", "$x$", "\x1b"))
    assert "\x1b" not in f"{run.report}{run[1]}"
    assert json.loads(json.dumps(run.report.to_dict())) == run.report.to_dict()
    with pytest.raises(JtraceError, match="choose from phases"):
        run.report.rows("phase")


def test_the_example_runs(kernel):
    assert re.findall(r"^(\S+): [\d.]+ ms$", example("profile_command"), re.MULTILINE) == [
        "(start)",
        "FILL",
        "REST",
    ]
