"""A program that installs a seccomp filter lives as long under `run` as it does alone."""

import subprocess

import pytest

from support.api import python, run_python
from support.backends import on_both_backends
from support.running import has_note, losses, trace

pytestmark = pytest.mark.usefixtures("kernel")

WITHOUT_BPF = ["--backend", "perf"]
# The filter kills for getrusage, which a marker would call without BPF.
FILTER_FROM_PYTHON = """
import ctypes, os, struct, jtrace
libc = ctypes.CDLL("libc.so.6")
def confine():
    number = {"x86_64": 98, "aarch64": 165}[os.uname().machine]
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x80000000), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert not libc.prctl(38, 1, 0, 0, 0)
    assert not libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))
def work():
    with jtrace.zone("before"):
        pass
    confine()
    with jtrace.zone("inside"):
        jtrace.phase("inside")
"""


@pytest.fixture(scope="module")
def confined(build, include_flag):
    return build("confined", include_flag)


def phases(report):
    return [phase["name"] for phase in report["phases"][1:]]


@on_both_backends
@pytest.mark.parametrize("way", ["strict", "prctl", "syscall", "handle", "assembly", "threads"])
def test_markers_forks_and_plugins_in_a_sandbox_do_not_kill(confined, build, way):
    command = confined, way, build("library", "-shared", "-fPIC")
    subprocess.run(command, check=True)
    report = trace(*command)
    if report["backend"] == "bpf":
        assert phases(report) == ["before", "inside"]
    else:
        assert phases(report) == ["before"]
        assert has_note(report, "seccomp filter")
        assert losses(report)["sandboxed_markers"] >= (1 if way == "strict" else 3)


def test_a_filter_that_the_kernel_refuses_costs_no_marker(confined):
    report = trace(confined, "refused", options=WITHOUT_BPF)
    assert phases(report) == ["before", "inside"]
    assert not has_note(report, "seccomp filter")


def test_markers_are_heard_under_a_filter_that_allows_their_calls(confined):
    report = trace(confined, "lenient", options=WITHOUT_BPF)
    assert phases(report) == ["before", "inside"]
    assert [zone["path"] for zone in report["zones"]] == [["zone"]]
    assert not has_note(report, "seccomp filter")


def test_a_filter_that_tests_a_markers_arguments_is_not_trusted(confined):
    assert phases(trace(confined, "picky", options=WITHOUT_BPF)) == ["before"]


def test_a_filter_that_is_installed_through_ctypes():
    report = trace(*python(FILTER_FROM_PYTHON + "work()"), options=WITHOUT_BPF)
    assert [zone["path"] for zone in report["zones"]] == [["before"]]
    assert losses(report) == {"sandboxed_markers": 3}


def test_a_filter_that_is_installed_during_a_session(as_nobody):
    code = """
with jtrace.Profiler().session() as session:
    work()
print(session.report.to_dict()["lost"]["sandboxed_markers"])
"""
    assert run_python(python(FILTER_FROM_PYTHON + code)).stdout == "3\n"
