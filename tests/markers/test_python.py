"""jtrace.phase and jtrace.zone, traced, in each Python that the machine has."""

import asyncio
import functools
import glob
import inspect
import os
import pickle
import subprocess
import sys
import textwrap

import pytest

import jtrace

from support.machine import ROOT
from support.running import by_path, has_note, losses, near, trace, zone_figures

PRELUDE = """
import asyncio, contextlib, os, sys, threading, time
from jtrace import phase, zone

def burn(cpu_s):
    end_s = time.thread_time() + cpu_s
    while time.thread_time() < end_s:
        pass
"""


@functools.cache
def pythons():
    """By version. Suspension is seen in another way from 3.12 on."""
    found = {}
    patterns = ("/usr/bin/python3.1[1-9]", "~/.pyenv/versions/*/bin/python3.1[1-9]")
    for path in (path for pattern in patterns for path in glob.glob(os.path.expanduser(pattern))):
        found[os.path.basename(path)] = path
    return found | {f"python3.{sys.version_info.minor}": sys.executable}


def versions():
    """Those between this one and the newest add little."""
    usual = f"python3.{sys.version_info.minor}", max(pythons())
    for name in sorted(pythons()):
        yield pytest.param(name, marks=() if name in usual else pytest.mark.slow)


@pytest.fixture(params=list(versions()))
def run(request, kernel, tmp_path):
    def run_traced(code, **options):
        (tmp_path / "app.py").write_text(PRELUDE + textwrap.dedent(code))
        command = [pythons()[request.param], "-W", "error", tmp_path / "app.py"]
        search_path = {} if command[0] == sys.executable else {"PYTHONPATH": str(ROOT)}
        return trace(*command, env={**os.environ, **search_path}, **options)

    run_traced.has_monitoring = request.param != "python3.11"
    return run_traced


@pytest.mark.noisy
def test_each_form_of_phase(run):
    report = run("""
        @phase("never")
        def unused(): ...

        def helper(name):
            return phase(name)

        @helper("nor this")
        @phase("nor that")
        def unused_too(a=[1], *, b: int = len("x")): ...

        @phase("decorated")
        def work():
            burn(0.02)

        phase("neither")(work)
        with phase("first"):
            burn(0.03)
        phase("statement") if work else phase("other")
        burn(0.01)
        with contextlib.suppress(KeyError), phase("inner"):
            work()
            burn(0.04)
            raise KeyError
        burn(0.01)
        helper("last")
    """)
    phases = {phase["name"]: (phase["count"], phase["cpu_s"]) for phase in report["phases"]}
    assert list(phases) == ["(start)", "first", "statement", "inner", "decorated", "last"]
    assert phases["first"] == (1, near(0.03))
    assert phases["statement"] == (2, near(0.02))
    assert phases["inner"] == (2, near(0.04))
    assert phases["decorated"] == (1, near(0.02))


@pytest.mark.noisy
def test_each_form_of_zone(run, tmp_path):
    report = run("""
        @zone("never")
        def unused(): ...

        @zone("recursive", bytes=7)
        def descend(depth):
            burn(0.01)
            if depth:
                descend(depth - 1)

        def worker():
            with zone("thread"):
                burn(0.03)

        with zone("outer"):
            burn(0.02)
            descend(9)
            with contextlib.suppress(KeyError), zone("raises"):
                burn(0.01)
                raise KeyError
            threads = [threading.Thread(target=worker) for _ in range(4)]
            for thread in threads: thread.start()
            for thread in threads: thread.join()
        first, second = zone("first"), zone("second")
        first.close()
        burn(0.02)
        second.close(bytes=50)
        second.close()
        burn(0.02)
    """)
    zones = by_path(report)
    assert zone_figures(report, "count") == dict.fromkeys(
        ["outer", "outer/recursive", "outer/raises", "first", "first/second"], 1
    ) | {"thread": 4}
    assert zones["outer/recursive"]["cpu_s"] == pytest.approx(0.1, rel=0.03)
    assert zones["outer/raises"]["cpu_s"] == near(0.01)
    assert zones["thread"]["cpu_s"] == near(0.12)
    assert zones["first/second"]["cpu_s"] == near(0.02)
    assert (zones["outer/recursive"]["bytes"], zones["first/second"]["bytes"]) == (7, 50)
    lines = (tmp_path / "app.py").read_text().splitlines()
    for path in ("outer", "outer/recursive", "thread"):
        source, line = zones[path]["site"].rsplit(":", 1)
        assert source == str(tmp_path / "app.py")
        assert f'zone("{path.split("/")[-1]}"' in lines[int(line) - 1]
    assert not losses(report)


@pytest.mark.usefixtures("busy_neighbours")
def test_interleaved_tasks(run):
    report = run("""
        async def steps(cpu_s):
            for _ in range(4):
                burn(2.5 * cpu_s)
                await asyncio.sleep(0)

        async def with_block(name, cpu_s):
            with zone(name):
                with zone("inner"):
                    await steps(cpu_s)
                await steps(0.002)

        @zone("decorated")
        async def decorated():
            await steps(0.004)

        @contextlib.asynccontextmanager
        async def managed():
            with zone("managed"):
                yield

        async def with_manager():
            async with managed():
                await steps(0.005)

        def start():
            return zone("handle")

        async def with_handle():
            handle = start()
            await steps(0.006)
            handle.close()

        async def cancelled():
            with zone("cancelled"):
                try:
                    await asyncio.sleep(60)
                except asyncio.CancelledError:
                    burn(0.03)

        async def main():
            doomed = asyncio.create_task(cancelled())
            await asyncio.gather(
                with_block("a", 0.01), with_block("a", 0.01), with_block("b", 0.003),
                decorated(), with_manager(), with_handle(), steps(0.01),
            )
            doomed.cancel()
            await doomed

        asyncio.run(main())
    """)
    expected = {"a": 0.24, "a/inner": 0.2, "b": 0.05, "b/inner": 0.03, "decorated": 0.04}
    expected |= {"managed": 0.05, "handle": 0.06, "cancelled": 0.03}
    assert zone_figures(report, "cpu_s") == pytest.approx(expected, rel=0.03, abs=0.002)
    assert by_path(report)["a"]["count"] == 2
    assert by_path(report)["cancelled"]["wall_s"] > 0.5
    assert not losses(report)
    assert not has_note(report, "profile hook")


@pytest.mark.noisy
def test_interleaved_generators(run):
    report = run("""
        def with_block():
            with zone("block"):
                for _ in range(10):
                    burn(0.012)
                    yield

        @zone("decorated")
        def decorated():
            with zone("inner"):
                for _ in range(20):
                    burn(0.015)
                    yield

        @contextlib.contextmanager
        def managed():
            with zone("consumer"):
                yield

        @zone("stream")
        async def stream():
            for _ in range(5):
                burn(0.004)
                await asyncio.sleep(0)
                yield

        async def drain():
            async for _ in stream():
                burn(0.01)

        with managed():
            for _ in zip(with_block(), decorated()):
                burn(0.02)
        asyncio.run(drain())
        assert sys.getprofile() is None
    """)
    assert zone_figures(report, "self_cpu_s") == {
        "consumer": near(0.2),
        "consumer/block": near(0.12),
        "consumer/decorated": near(0),
        "consumer/decorated/inner": near(0.15),
        "stream": near(0.02),
    }
    assert not losses(report)
    assert has_note(report, "profile hook") == (not run.has_monitoring)


@pytest.mark.noisy
def test_misuse_corrupts_nothing(run):
    report = run("""
        def forever():
            with zone("suspended"):
                yield

        def leak():
            handle = zone("leaked")

        leak()
        handle = zone("passed on")
        closer = threading.Thread(target=handle.close)
        closer.start(); closer.join()
        kept = forever(); next(kept)
        with zone("parent \\udcff"):
            if not os.fork():
                with zone("child"):
                    burn(0.02)
                os._exit(0)
            os.wait()
        os._exit(0)
    """)
    names = ["leaked", "passed on", "suspended", "parent \\udcff", "child"]
    assert zone_figures(report, "count") == dict.fromkeys(names, 1)
    assert by_path(report)["child"]["cpu_s"] == near(0.02)
    assert losses(report) == {"open_zones": 2}


def test_each_new_interpreter_is_traced(run):
    report = run("""
        import subprocess
        for _ in range(3):
            subprocess.run([sys.executable, "-c", "import jtrace; jtrace.zone('child').close()"])
    """)
    assert zone_figures(report, "count") == {"child": 3}
    assert not has_note(report, "semaphore")


def test_overlapping_phases_come_back_to_the_first(run):
    report = run("""
        from concurrent.futures import ThreadPoolExecutor

        async def task(name, wait_s):
            with phase(name):
                await asyncio.sleep(wait_s)

        async def main():
            await asyncio.gather(task("a", 0.01), task("b", 0.05))

        phase("main")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(phase("work")(burn), [0.02] * 8))
        asyncio.run(main())
        burn(0.3)
    """)
    cpu_s = {phase["name"]: phase["cpu_s"] for phase in report["phases"]}
    assert cpu_s["work"] == pytest.approx(0.16, abs=0.02)
    assert cpu_s["main"] >= 0.3


def test_a_phase_inside_any_other_expression_begins(run):
    report = run("""
        def inside(x):
            pair = (phase("tuple"), len(x))
            print(phase("argument"), file=sys.stderr)
            max([phase("list")], key=lambda _: 0)
            isinstance(phase("first of two"), str)
            _ = phase("stored")
        inside("x")
        pair = (phase("global"), len("x"))
    """)
    names = [phase["name"] for phase in report["phases"]]
    assert names == ["(start)", "tuple", "argument", "list", "first of two", "stored", "global"]


def test_another_profiler_keeps_its_hook(run):
    report = run("""
        def generator():
            with zone("z"):
                yield
        sys.setprofile(theirs := lambda *_: None)
        list(generator())
        assert sys.getprofile() is theirs
    """)
    assert has_note(report, "Another profiler") == (not run.has_monitoring)


class TestUntraced:
    def test_import_loads_nothing_heavy(self):
        code = "import sys; old = set(sys.modules); import jtrace; print(*set(sys.modules) - old)"
        loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        ours = ("jtrace.markers", "jtrace.errors")
        assert {name for name in loaded if not name.startswith(ours)} <= {
            "jtrace",
            "opcode",
            "_opcode",
            "_opcode_metadata",
            "__future__",
        }

    def test_every_public_name_loads_and_is_documented(self):
        for name in set(jtrace.__all__) - {"__version__"}:
            assert getattr(jtrace, name).__doc__, name
        assert not hasattr(jtrace, "nothing")

    def test_errors_cross_processes(self):
        error = pickle.loads(pickle.dumps(jtrace.JtraceError("cause", "remedy")))
        assert (str(error), error.remedy) == ("cause; remedy", "remedy")

    @pytest.mark.parametrize("marker", [jtrace.zone, jtrace.phase])
    def test_decorators_keep_what_a_function_is(self, marker):
        class Thing:
            @marker("x")
            def method(self, a, *, b=2):
                """Words."""
                return a + b

            @marker("x")
            @classmethod
            def made(cls):
                return cls

            @marker("x")
            def echo(self):
                try:
                    yield (yield 1)
                except KeyError:
                    return "caught"

            @marker("x")
            async def stream(self):
                try:
                    yield (yield 1)
                except KeyError:
                    yield "caught"

        assert (Thing().method(1), Thing.method.__doc__, Thing.made()) == (3, "Words.", Thing)
        assert str(inspect.signature(Thing.method)) == "(self, a, *, b=2)"
        echo = Thing().echo()
        assert (next(echo), echo.send(5)) == (1, 5)
        with pytest.raises(StopIteration, match="caught"):
            echo.throw(KeyError)

        @marker("x")
        async def drive(stream):
            return [await anext(stream), await stream.asend(5), await stream.athrow(KeyError)]

        assert inspect.iscoroutinefunction(drive)
        assert asyncio.run(drive(Thing().stream())) == [1, 5, "caught"]

    @pytest.mark.parametrize(
        "call",
        [
            "zone()",
            "zone(1)",
            "zone(len)",
            "zone('a', 1)",
            "zone('a', size=1)",
            "zone('a', bytes='1')",
            "zone('a', bytes=-1)",
            "zone('a').close(1)",
            "zone('a')(1)",
            "zone('a')()",
            "phase(len)",
            "phase('a')(int)",
        ],
    )
    def test_bad_arguments(self, call):
        with pytest.raises((TypeError, ValueError)):
            eval(call, vars(jtrace))

    def test_zones_leak_nothing(self):
        name = "".join(["na", "me"])
        before = sys.getrefcount(name), sys.getallocatedblocks()
        for _ in range(10_000):
            with jtrace.zone(name, bytes=1):
                pass
        assert sys.getrefcount(name) == before[0]
        assert sys.getallocatedblocks() < before[1] + 100
