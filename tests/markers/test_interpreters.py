"""Markers in subinterpreters, in parallel threads, and while an interpreter ends."""

import importlib.machinery
import json
import subprocess
import sysconfig
import textwrap
from pathlib import Path

import pytest

from jtrace.markers import probes

from support.api import python, run_python
from support.running import by_name, checked, jtrace, losses, zone_figures

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

PRELUDE = """
import sys, threading
import jtrace

def run_in_new_interpreter(code):
    if sys.version_info >= (3, 13):
        import _interpreters as interpreters
        other = interpreters.create(sys.argv[1])
    else:
        import _xxsubinterpreters as interpreters
        other = interpreters.create(isolated=sys.argv[1] == "isolated")
    failure = interpreters.run_string(other, "import jtrace\\n" + code)
    interpreters.destroy(other)
    assert not failure, failure

def in_threads(function, *arguments):
    threads = [threading.Thread(target=function, args=arguments) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
"""


@pytest.fixture
def run(kernel, tmp_path):
    """Traces a program, which must end well and print nothing."""

    def run_traced(code, *arguments):
        command = python(PRELUDE + textwrap.dedent(code), *arguments)
        command.insert(1, "-Xdev")  # so that a use of freed memory shows
        result = jtrace("run", "--json", "-", "--", *command, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert "Error" not in result.stderr
        report = checked(json.loads(result.stdout))
        assert losses(report).keys() <= {"open_zones"}
        return report

    return run_traced


@pytest.mark.parametrize("kind", ["legacy", "isolated"])
def test_markers_work_in_a_subinterpreter_and_after_it(run, kind):
    code = """
        jtrace.phase("main")
        for _ in range(2):
            run_in_new_interpreter("with jtrace.phase('sub'), jtrace.zone('inner'): pass")
            with jtrace.zone("outer"):
                pass
    """
    report = run(code, kind)
    assert zone_figures(report, "count") == {"inner": 2, "outer": 2}
    counts = {name: phase["count"] for name, phase in by_name(report["phases"]).items()}
    assert counts == {"(start)": 1, "main": 3, "sub": 2}


def test_interpreters_mark_at_the_same_time(run):
    code = """
        in_threads(run_in_new_interpreter, "for _ in range(2000): jtrace.zone('a').close()")
    """
    assert zone_figures(run(code, "isolated"), "count") == {"a": 8000}


def test_an_interpreter_that_ends_with_zones_open_raises_nothing(run):
    code = """
        run_in_new_interpreter(sys.argv[2])
        exec(sys.argv[2])
    """
    leftovers = """
        import sys

        class Late:
            def __del__(self, zone=jtrace.zone):
                with zone("late"):
                    pass

        def hold():
            with jtrace.zone("held"):
                yield

        sys.late, sys.holder = Late(), hold()
        next(sys.holder)
    """
    report = run(code, "legacy", textwrap.dedent(leftovers))
    assert zone_figures(report, "count")["held"] == 2


def test_threads_share_call_sites_generators_and_phases(run):
    code = """
        sys.setswitchinterval(1e-5)
        start = threading.Barrier(4)
        # More places than the extension remembers, so that threads evict each other's.
        many_sites = compile("with jtrace.zone('site'): pass\\n" * 1500, "many", "exec")

        def steps():
            with jtrace.zone("generator"):
                yield

        def work():
            start.wait()
            for _ in range(50):
                with jtrace.phase("block"):
                    list(steps())
            exec(many_sites)

        in_threads(work)
        assert jtrace.markers.probes.current_phase() is None
    """
    assert zone_figures(run(code), "count") == {"generator": 200, "site": 6000}


def test_importing_leaves_the_gil_as_it_was():
    code = "import sys, jtrace; print(getattr(sys, '_is_gil_enabled', lambda: True)())"
    assert run_python(python(code)).stdout == f"{not IS_FREE_THREADED}\n"


def test_an_extension_for_the_other_object_layout_is_refused(tmp_path):
    source = Path(probes.__file__).with_name("probes.c")
    output = tmp_path / f"probes{importlib.machinery.EXTENSION_SUFFIXES[0]}"
    flags = [] if IS_FREE_THREADED else ["-DPy_GIL_DISABLED"]
    subprocess.run(["gcc", "-shared", "-fPIC", *flags, source, "-o", output], check=True)
    code = "import os, sys; sys.setdlopenflags(os.RTLD_LAZY); import probes"
    result = subprocess.run(python(code), cwd=tmp_path, capture_output=True, text=True)
    assert "ImportError: this jtrace was built for another kind of Python" in result.stderr
