"""Attaching in the middle of a phase."""

import subprocess
import sys

import pytest

from support.running import attached, has_note, near, release, script, started

pytestmark = pytest.mark.usefixtures("kernel")


def attach_to(*command, waiters=1):
    with started(*command) as target:
        for _ in range(waiters):
            target.stdout.readline()
        with attached("--pid", target.pid) as tracer:
            release(target, waiters)
            return tracer.report()


def cpu_by_phase(report):
    return {phase["name"]: phase["cpu_s"] for phase in report["phases"]}


@pytest.mark.parametrize(
    ("marks", "name"),
    [("phase old literal-phase", "literal"), ("scratch-phase gone", "gone"), ("", "(start)")],
)
@pytest.mark.noisy
def test_c(zoned_actor, marks, name):
    text = f"{marks} say in await burn 0.05 phase next burn 0.02"
    report = attach_to(*script(zoned_actor, text))
    assert cpu_by_phase(report) == {name: near(0.05), "next": near(0.02)}
    assert [phase["count"] for phase in report["phases"]] == [1, 1]
    assert sum(phase["wall_s"] for phase in report["phases"]) == pytest.approx(report["wall_s"])


@pytest.mark.parametrize(
    "flags", [("-s", "-Wl,--gc-sections"), ("-static", "-DSTATIC"), ("-flto",)], ids=str
)
def test_however_it_was_linked(build, include_flag, flags):
    program = build("actor", "-DHEADER", include_flag, *flags)
    assert list(cpu_by_phase(attach_to(*script(program, "phase é say in await")))) == ["é"]


def test_python():
    code = (
        "import jtrace, sys\n"
        "jtrace.phase('outer')\n"
        "with jtrace.phase('inner'): print(flush=True); sys.stdin.read(1)"
    )
    assert list(cpu_by_phase(attach_to(sys.executable, "-c", code))) == ["inner", "outer"]


@pytest.mark.noisy
def test_a_child_follows_its_parent_unless_it_had_marked(zoned_actor):
    text = (
        "phase before fork [ say in await burn 0.05 ] fork [ phase own say in await burn 0.03 ] "
        "phase after say in await join"
    )
    report = attach_to(*script(zoned_actor, text), waiters=3)
    assert cpu_by_phase(report) == {"after": near(0.05), "own": near(0.03)}


def test_libraries_that_disagree_give_unknown(zoned_actor, include_flag, tmp_path):
    library = tmp_path / "library.so"
    source = b'#include <jtrace.h>\nvoid work(void) { JTRACE_PHASE("theirs"); }'
    compiler = ["gcc", include_flag, "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(compiler, input=source, check=True)
    report = attach_to(*script(zoned_actor, f"phase ours load {library} 0 say in await"))
    assert list(cpu_by_phase(report)) == ["(unknown)"]
    assert has_note(report, "disagree")
