"""A kernel that refuses BPF at one step or another, as a security policy can make it."""

import errno
import json
import subprocess
import sys

import pytest

from support.running import (
    BECOME,
    assert_one_line_error,
    by_name,
    checked,
    jtrace,
    losses,
    near,
    script,
    started,
)

# The numbers of bpf()'s requests.
MAP_CREATE, PROG_LOAD, PROG_TEST_RUN, LINK_CREATE, ITER_CREATE = 0, 5, 10, 28, 33

SESSION = """
import json, jtrace
with jtrace.Profiler(["perf"]).session() as session, jtrace.phase("work"):
    pass
print(json.dumps(session.report.to_dict()))
"""


@pytest.fixture
def refuse(kernel, build):
    def from_now_on(request, code=errno.EPERM):
        BECOME[:] = map(str, (build("refuse_bpf"), request, code))

    yield from_now_on
    BECOME.clear()


@pytest.mark.parametrize(
    ("bpf_request", "code", "cause"),
    [
        (PROG_LOAD, errno.EACCES, "refuses every tracing program (Permission denied)"),
        (MAP_CREATE, errno.EINVAL, "would not load jtrace's programs (Invalid argument)"),
        (LINK_CREATE, errno.EPERM, "would not attach"),
        (PROG_TEST_RUN, errno.EACCES, "would not"),
        (ITER_CREATE, errno.EPERM, "would not"),
    ],
)
@pytest.mark.noisy
def test_run_falls_back_says_why_first_and_runs_the_command_once(
    refuse, zoned_actor, bpf_request, code, cause
):
    refuse(bpf_request, code)
    command = script(zoned_actor, "say ran phase work burn 0.05 phase end")
    merged = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = jtrace("run", "--json", "-", "--", *command, **merged)
    assert result.returncode == 0, result.stdout
    first, *lines = result.stdout.splitlines()
    assert cause in first
    assert lines.count("ran") == 1
    report = checked(json.loads(next(line for line in lines if line.startswith("{"))))
    assert (report["backend"], f"jtrace: {report['notes'][0]}") == ("perf", first)
    assert by_name(report["phases"])["work"]["cpu_s"] == near(0.05)
    assert not losses(report)


def test_attach_falls_back(refuse, plain_actor):
    with started(plain_actor, "await") as target:
        refuse(LINK_CREATE)
        result = jtrace("attach", "--pid", target.pid, "--duration", 0.1, "--json", "-")
    assert json.loads(result.stdout)["backend"] == "perf"
    assert "would not attach" in result.stderr


def test_repeats_fall_back_together_and_say_so_once(refuse):
    refuse(LINK_CREATE)
    result = jtrace("run", "--repeat", 2, "--", "true")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("jtrace: Using --backend perf") == 1


def test_a_session_falls_back_and_has_its_phases(refuse):
    refuse(LINK_CREATE)
    with started(sys.executable, "-c", SESSION) as program:
        report = checked(json.load(program.stdout))
    assert (report["backend"], by_name(report["phases"])["work"]["count"]) == ("perf", 1)


@pytest.mark.parametrize("options", [["--backend", "bpf"], ["--stacks"]])
def test_what_was_asked_of_bpf_is_refused_before_the_command_runs(refuse, options):
    refuse(LINK_CREATE)
    result = jtrace("run", *options, "--", "echo", "ran")
    assert_one_line_error(result, 125, "would not attach")
    assert not result.stdout
