"""Users' probes, through the distribution's BCC. Each compilation takes most of a second."""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from jtrace import Profiler
from jtrace.collect.probes import system_bcc
from jtrace.collect.probes.sources import read_source
from jtrace.errors import JtraceError, UsageError

from support.machine import ROOT
from support.running import (
    assert_one_line_error,
    attached,
    by_name,
    jtrace,
    script,
    started,
    trace,
    wait_until,
)

NEEDS_KERNEL = pytest.mark.usefixtures("kernel")


@pytest.fixture(scope="module")
def calls(build):
    return build("calls")


def probe(folder, text, name="my probe.c"):
    (folder / name).write_text(text)
    return "--probe", folder / name


def counts(report, name, table="phases"):
    assert sum(row["counters"][name] for row in report[table]) == report["total"]["counters"][name]
    return {key: row["counters"][name] for key, row in by_name(report[table]).items()}


@NEEDS_KERNEL
def test_system_calls_are_exact_per_phase_beside_a_neighbour(calls, private_copy, tmp_path):
    assert sys.prefix != sys.base_prefix, "this is meant to run in a virtualenv"
    (tmp_path / "bcc").mkdir()
    for trap in ("bcc/__init__.py", "bcc/libbcc.py", "json.py", "syscalls", "syscalls.c"):
        (tmp_path / trap).write_text("raise SystemExit('loaded from the working folder')")
    options = ["--probe", "syscalls", "--interval", "0.01", "-e", "page-faults"]
    with started(private_copy(calls), "forever"):
        report = trace(calls, options=options, cwd=tmp_path)
    by_phase = counts(report, "syscalls")
    assert [by_phase[name] for name in ("few", "none", "many")] == [35, 0, 1_000_000]
    assert list(counts(report, "syscalls", "processes")) == ["calls"]
    assert report["total"]["counters"]["page-faults"] > 0


@NEEDS_KERNEL
def test_compiling_a_probe_is_no_part_of_the_trace():
    report = trace("sleep", "0.02", options=["--probe", "syscalls", "--repeat", "2"])
    for run in report["runs"]:
        assert run["others_cpu_s"] <= (run["wall_s"] + 0.02) * os.cpu_count()


@NEEDS_KERNEL
def test_a_phase_that_a_thread_or_a_parent_marked_applies_at_once(calls):
    profiler = Profiler(["perf"], {"probes": ["syscalls"]})
    run = profiler.profile(["sh", "-c", f"{calls} thread; {calls} child"])
    seen = Counter((p.name, p.metrics["syscalls"].value) for p in run if p.name in ("odd", "even"))
    assert seen == {("odd", 3): 20, ("even", 50): 20}


@NEEDS_KERNEL
def test_the_wait_for_a_cpu_is_the_kernels_own_figure(plain_actor, actor):
    cpu = min(os.sched_getaffinity(0))
    text = f"pin {cpu} phase asleep sleep 0.3 phase crowded burn 0.2 phase end "
    with started(*script(plain_actor, f"pin {cpu} say ready spin")) as rival:
        rival.stdout.readline()
        command = script(actor, text + "exec {cat} /proc/self/schedstat", cat=shutil.which("cat"))
        result = jtrace("run", "--json", "-", "--probe", "runqueue", "--", *command)
    schedstat, report = result.stdout.splitlines()
    report, kernels_ns = json.loads(report), int(schedstat.split()[1])
    by_phase, phases = counts(report, "runqueue_wait_ns"), by_name(report["phases"])
    assert by_phase["asleep"] / 1e9 < phases["asleep"]["wall_s"] - 0.29
    assert by_phase["crowded"] > 0.05e9
    # The kernel's figure begins before the exec, and ends before the exit.
    assert by_phase["crowded"] <= 1.05 * kernels_ns
    rest_s = phases["crowded"]["wall_s"] - phases["crowded"]["cpu_s"]
    assert by_phase["crowded"] / 1e9 == pytest.approx(rest_s, rel=0.3)


@NEEDS_KERNEL
def test_every_kind_of_hook_and_what_a_probe_can_read(calls, private_copy, tmp_path):
    program = private_copy(calls)
    (tmp_path / "names.h").write_text('#define RETURNED "returned, in all"\n')
    own = probe(
        tmp_path,
        f"""\ufeff#include <uapi/linux/ptrace.h>\r
        #include "names.h"
        /* jtrace_count("in a comment", 1); */
        JTRACE_UPROBE(enter, "{program}", "call") {{
            jtrace_count("größe", PT_REGS_PARM1(ctx));
            return 0;
        }}
        JTRACE_URETPROBE(leave, "./calls", "call") {{
            u64 pid = jtrace_field(jtrace_current_task(), task_struct, tgid);
            jtrace_count(RETURNED, PT_REGS_RC(ctx));
            jtrace_count(RETURNED, -PT_REGS_RC(ctx));
            jtrace_count("agree", pid == bpf_get_current_pid_tgid() >> 32);
            return 0;
        }}""",
    )
    options = [*own, *own, "--probe", ROOT / "examples/written_bytes.c"]
    mounts = Path("/proc/mounts").read_text().count("tracefs")
    report = trace("sh", "-c", "echo 1234; ./calls thread", options=options, cwd=tmp_path)
    wanted = {"größe": 530, "returned, in all": 550, "agree": 20, "failed_writes": 0}
    assert report["total"]["counters"].items() >= wanted.items()
    assert "in a comment" not in report["total"]["counters"]
    assert counts(report, "written", "processes")["sh"] >= 5
    assert Path("/proc/mounts").read_text().count("tracefs") == mounts


def hook(body):
    return f"RAW_TRACEPOINT_PROBE(sys_enter) {{\n{body}\nreturn 0; }}\n"


COUNT = 'jtrace_count("n", 1);'
TYPO = 'TRACEPOINT_PROBE(sched, sched_switch) {\njtrace_count("n", oops);\nreturn 0; }'
LATE_TYPO = (
    "/*\nTRACEPOINT_PROBE(a, b) {}\n*/\nTRACEPOINT_PROBE(sched, sched_waking) { return 0; }\n"
    'TRACEPOINT_PROBE(sched, sched_switch) { jtrace_count("n", oops); return 0; }'
)


@NEEDS_KERNEL
@pytest.mark.parametrize(
    ("text", "exit_code", "words"),
    [
        (TYPO, 125, ["my probe.c:2:19: error", "identifier 'oops'"]),
        (LATE_TYPO, 125, ["my probe.c:5:59: error"]),
        ('#include "mine.h"\n' + hook(COUNT), 125, ["'mine.h' file not found; correct it"]),
        (hook('jtrace_count("n", jtrace_field(0, task_struct, x));'), 125, ["no such member"]),
        (hook('jtrace_count("n", ctx->args[99999]);'), 125, ["verifier", "off=799992"]),
        (hook(COUNT).replace("sys_enter", "no_such"), 125, ["no_such", "no such event"]),
        (hook(COUNT) + "int loose(void *ctx) { return 0; }", 125, ["loose", "no hook"]),
        (hook('jtrace_count("cycles", 1);'), 2, ["'cycles'", "perf event"]),
        (hook('jtrace_count("read_bytes", 1);'), 2, ["'read_bytes'", "jtrace's figures"]),
    ],
    ids=["syntax", "line", "header", "member", "verifier", "event", "unhooked", "taken", "own"],
)
def test_a_faulty_probe_is_refused_before_the_command_starts(tmp_path, text, exit_code, words):
    result = jtrace("run", *probe(tmp_path, text), "--", "touch", tmp_path / "ran")
    assert_one_line_error(result, exit_code, *words)
    assert not (tmp_path / "ran").exists()


@NEEDS_KERNEL
def test_counts_past_the_limit_stay_in_the_total(zoned_actor, tmp_path):
    many = "".join(f'jtrace_count("n{number}", 1);' for number in range(12))
    own = probe(tmp_path, hook(f"if (ctx->args[1] == {prctl_number()}) {{ {many} }}"))
    zones = [word for n in range(3000) for word in ("begin", f"z{n}", "name", "actor", "end")]
    report = trace(zoned_actor, *zones, options=own)
    assert {report["total"]["counters"][f"n{number}"] for number in range(12)} == {3000}
    spilled = counts(report, "n11").get("(other)", 0)
    # On a busy machine the zones may be spread over two windows.
    assert bool(spilled) == any("sums in one window" in note for note in report["notes"])


def prctl_number():
    return {"x86_64": 157, "aarch64": 167}[os.uname().machine]


@NEEDS_KERNEL
def test_kill_leaves_no_uprobe_and_no_process(calls, private_copy, tmp_path):
    program = private_copy(calls)
    own = probe(tmp_path, f'JTRACE_UPROBE(enter, "{program}", "call") {{ {COUNT} return 0; }}')

    def code():
        maps = Path(f"/proc/{target.pid}/maps").read_text().splitlines()
        (line,) = (line for line in maps if line.endswith(str(program)) and " r-x" in line)
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        with open(f"/proc/{target.pid}/mem", "rb") as memory:
            return os.pread(memory.fileno(), end - start, start)

    with started(program, "forever") as target:
        wait_until(lambda: "nanosleep" in Path(f"/proc/{target.pid}/wchan").read_text())
        original = code()
        with attached("--pid", target.pid, *own) as tracer:
            pid = tracer.process.pid
            assert Path(f"/proc/{pid}/task/{pid}/children").read_text() == ""
            assert "libbcc" not in Path(f"/proc/{pid}/maps").read_text()
            assert code() != original
            tracer.process.kill()
        wait_until(lambda: code() == original)
        assert target.poll() is None


def test_a_missing_bcc_names_the_package(monkeypatch, tmp_path):
    (tmp_path / "bcc").mkdir()
    (tmp_path / "bcc/__init__.py").touch()  # as PyPI's namesake is
    monkeypatch.setattr(system_bcc, "_SYSTEM_FOLDERS", (str(tmp_path),))
    with pytest.raises(JtraceError, match="apt install python3-bpfcc"):
        system_bcc.find_bcc()


def test_what_is_no_probe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.c")
    (tmp_path / "wide.c").write_text("int x;", encoding="utf-16")
    for word in ("syscall", tmp_path, tmp_path / "pipe.c", tmp_path / "wide.c", "/dev/zero"):
        with pytest.raises(UsageError, match="syscalls, runqueue"):
            read_source(str(word))
