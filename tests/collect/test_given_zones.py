"""Zones in programs that have no jtrace markers."""

import json
import os
import shutil
import subprocess

import pytest

from support.running import (
    assert_one_line_error,
    attached,
    by_path,
    has_note,
    jtrace,
    near,
    release,
    script,
    started,
    trace,
    zone_figures,
)

pytestmark = pytest.mark.usefixtures("kernel")

THROWER = """
#include <stdexcept>
extern "C" __attribute__((noipa)) void quiet() { asm volatile(""); }
extern "C" __attribute__((noipa)) void thrower() { throw std::runtime_error("x"); }
int main() { quiet(); try { thrower(); } catch (std::exception &) { return 0; } return 1; }
"""


@pytest.fixture
def program(build):
    return build("foreign_zones")


@pytest.mark.parametrize(
    "option", ["--zone-usdt=descend=app:step__begin,step__end", "--zone-func=descend"]
)
@pytest.mark.noisy
def test_a_recursive_zone_behind_a_shell(program, option):
    report = trace("sh", "-c", f"{program} given; exit $?", options=[option, "--no-zones"])
    (zone,) = report["zones"]
    assert (zone["path"], zone["count"], zone["recursions"]) == (["descend"], 2, 4)
    assert zone["cpu_s"] == near(0.06)
    assert report["marker_cost_s"] > 0
    assert not has_note(report, "first 100 ms")


@pytest.mark.noisy
def test_one_probe_ends_a_zone_and_begins_the_next(program):
    options = ["--zone-usdt=b=app:between,step-begin", "--zone-usdt=c=app:step-begin,step-end"]
    figures = zone_figures(trace(program, "given", options=options), "cpu_s")
    assert figures == {"b": near(0.03), "c": near(0.06)}


def test_recursion_past_the_kernels_limit_of_returns(program):
    report = trace(program, "very", "deep", options=["--zone-func=deep", "--zone-func=leaf"])
    assert zone_figures(report, "count") == {"deep": 2, "deep/leaf": 64}
    assert by_path(report)["deep"]["cpu_s"] < 0.05
    assert report["lost"]["zone_depth"] == 2 * 100 - 64 - 63


@pytest.mark.noisy
def test_a_function_left_by_a_jump_is_unfinished(program):
    (zone,) = trace(program, "given", options=["--zone-func", "fail"])["zones"]
    assert (zone["count"], zone["unfinished"], zone["cpu_s"]) == (2, 1, near(0.02))


@pytest.mark.parametrize("name", ["libwork", "work", "libwork.so.1", "{path}"])
@pytest.mark.noisy
def test_a_function_in_a_library_loaded_later(plain_actor, library, tmp_path, name):
    path = shutil.copy(library, tmp_path / "libwork.so.1.2")
    option = f"--zone-func={name.format(path=path)}:work"
    report = trace(plain_actor, "load", path, "0", options=[option])
    assert zone_figures(report, "cpu_s") == {"work": near(0.05)}


def test_run_follows_a_function_into_forked_children_from_their_first_call(plain_actor):
    command = script(plain_actor, "repeat 20 [ fork [ touch 1 fork [ touch 1 ] join ] ] join")
    report = trace(*command, options=["--zone-func", "touch_memory"])
    assert by_path(report)["touch_memory"]["count"] == 40
    assert not has_note(report, "may be missing")


def test_attach_follows_a_function_into_forked_children_and_says_that_it_is_late(plain_actor):
    text = "await repeat 5 [ fork [ sleep 0.5 touch 1 ] ] join"
    with (
        started(*script(plain_actor, text)) as target,
        attached("--pid", target.pid, "--zone-func", "touch_memory") as tracer,
    ):
        release(target)
        report = tracer.report()
    assert by_path(report)["touch_memory"]["count"] == 5
    assert has_note(report, "may be missing")


def test_what_is_never_found_gets_a_note(program):
    report = trace(program, options=["--zone-func=nowhere", "--zone-usdt=z=app:between,never"])
    assert has_note(report, "No function nowhere")
    assert has_note(report, "No probe app:never")


class TestRefusals:
    def test_go(self, program, tmp_path):
        if go := shutil.which("go"):
            (tmp_path / "main.go").write_text("package main\nfunc main() {}\n")
            subprocess.run([go, "build", "-o", "app", "main.go"], cwd=tmp_path, check=True)
        else:  # a section that Go's linker always writes
            mark = [
                "objcopy",
                "--add-section",
                ".go.buildinfo=/etc/passwd",
                program,
                tmp_path / "app",
            ]
            subprocess.run(mark, check=True)
        option = f"--zone-func={'main.main' if go else 'descend'}"
        result = jtrace("run", option, "--assume-nothrow", "--", tmp_path / "app")
        assert_one_line_error(result, 125, "Go moves its stacks")

    def test_cpp_unless_the_user_vouches_for_the_function(self, tmp_path):
        app = tmp_path / "app"
        subprocess.run(["g++", "-O2", "-xc++", "-", "-o", app], input=THROWER.encode(), check=True)
        assert_one_line_error(jtrace("run", "--zone-func=thrower", "--", app), 125, "exception")
        late = trace("sh", "-c", f"{app}; exit $?", options=["--zone-func=thrower"])
        assert (late["zones"], has_note(late, "cannot be a zone")) == ([], True)
        vouched = trace(app, options=["--zone-func=quiet", "--assume-nothrow"])
        assert zone_figures(vouched, "count") == {"quiet": 1}

    def test_a_function_that_does_not_return_as_others_do(self, program):
        result = jtrace("run", "--zone-func=_start", "--", program)
        assert_one_line_error(result, 125, "return probe is unsafe")

    @pytest.mark.parametrize(
        "option",
        [
            "--zone-usdt=a:b,c",
            "--zone-usdt=z=a:b",
            "--zone-usdt=z=a:b,b",
            "--zone-func=lib:",
            "--zone-func=a::b",
        ],
    )
    def test_bad_spelling(self, option):
        assert_one_line_error(jtrace("run", option, "--", "true"), 2, option.partition("=")[0])


class TestProbes:
    def test_a_file(self, program):
        text = jtrace("probes", program).stdout
        assert "probe     app:step__begin\n" in text
        assert "jtrace:zone_end  (2 sites)" in text
        assert "function  descend\n" in text
        assert "_start" not in text

    def test_a_process_with_its_libraries(self, plain_actor, library):
        with started(plain_actor, "load", library, "0", "say", "loaded", "await") as target:
            target.stdout.readline()
            files = json.loads(jtrace("probes", "--pid", target.pid, "--json", "-").stdout)["files"]
        by_file = {file["path"]: file for file in files}
        assert by_file[str(library)]["probes"] == [
            {"provider": "jtrace", "name": "phase", "sites": 1}
        ]
        assert "main" in by_file[str(plain_actor)]["functions"]

    def test_what_is_no_program(self, tmp_path):
        os.mkfifo(tmp_path / "fifo")
        for path in (tmp_path / "fifo", tmp_path, tmp_path / "missing", "/etc/passwd"):
            assert_one_line_error(jtrace("probes", path), 1, "cannot read")
