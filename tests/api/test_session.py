import asyncio
import gc
import os
import signal
import subprocess
import threading
import time

import psutil
import pytest

import jtrace
from jtrace import JtraceError, Profiler
from jtrace.api.client_link import MAX_UNREAD_PHASES
from jtrace.markers import listeners, phases

from support.api import (
    MEBIBYTE,
    assert_adds_up,
    burn,
    example,
    has_ended,
    names,
    python,
    run_python,
    values,
    workers_of,
)
from support.running import by_name, checked, has_note, near, release, script, started, wait_until

pytestmark = [
    pytest.mark.usefixtures("kernel"),
    pytest.mark.filterwarnings("ignore:energy is estimated"),
]


@pytest.fixture(autouse=True)
def _no_phase_so_far():
    phases._mark(None)
    yield
    phases._mark(None)


class Rows:
    name = "rows"
    unit = "rows"
    total = 0

    def read(self):
        return self.total


@jtrace.phase("decorated")
def decorated_before_the_session():
    burn(0.05)


@pytest.mark.noisy
def test_a_session_gives_every_phase_once_and_stops():
    with Profiler().session() as session:
        assert session.poll() is None
        session.phase("load")
        burn(0.1)
        decorated_before_the_session()
        jtrace.phase("rest")
        time.sleep(0.05)

    taken = list(session.phases)
    assert names(taken) == ["(start)", "load", "decorated", "load", "rest"]
    assert [values(phase)["proc_cpu_time"] for phase in taken[1:3]] == [near(0.1), near(0.05)]
    assert list(session.phases) == []
    assert session.poll() is None
    assert_adds_up(taken, session.report)
    assert sum(phase.duration_ms for phase in taken) == pytest.approx(session.summary.duration_ms)
    assert str(session.summary).endswith(" ms")
    assert "decorated" in str(session.report)
    assert not workers_of()


@pytest.mark.noisy
def test_neither_the_set_up_nor_the_tracer_is_measured():
    session = Profiler().session()
    cpu_before_s = time.process_time()
    session.start()
    began_s = time.monotonic()
    time.sleep(0.3)
    block_s = time.monotonic() - began_s
    session.end()
    session.end()
    report = checked(session.report.to_dict())
    assert [process["pid"] for process in report["processes"]] == [os.getpid()]
    assert report["total"]["cpu_s"] < min(0.005, time.process_time() - cpu_before_s)
    assert block_s <= report["wall_s"] < block_s + 0.05


def test_phases_are_whole_when_they_are_taken_during_the_session():
    with Profiler(define={"interval": "1h"}).session() as session:
        session.phase("threads")
        threads = [threading.Thread(target=burn, args=(0.05,)) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        session.phase("last")
        taken = [next(session.phases), next(session.phases)]
        assert names(taken) == ["(start)", "threads"]
        assert session.poll() is None
        with pytest.raises(JtraceError, match="still running"):
            _ = session.summary
    assert_adds_up([*taken, *session.phases], session.report)
    assert values(taken[1])["proc_cpu_time"] >= 0.1


def test_another_thread_may_wait_for_the_phases():
    taken = []
    with Profiler(["perf"]).session() as session:
        reader = threading.Thread(target=lambda: taken.extend(p.name for p in session.phases))
        reader.start()
        session.phase("a")
        session.phase("b")
        wait_until(lambda: taken == ["(start)", "a"])
    reader.join()
    assert taken == ["(start)", "a", "b"]


def test_leaving_a_with_phase_goes_back_to_the_start():
    with Profiler(["perf"]).session() as session, jtrace.phase("inner"):
        pass
    assert names(session.phases) == ["(start)", "inner", "(start)"]


def test_a_session_begins_in_the_phase_that_the_program_is_in():
    jtrace.phase("earlier")
    rows = Rows()
    with Profiler(["perf"], instruments=[rows]).session() as session:
        rows.total += 4
        session.phase("later")
    taken = list(session.phases)
    assert [(p.name, values(p)["rows"]) for p in taken] == [("earlier", 4), ("later", 0)]
    assert session.report.rows()[0]["instruments.rows"] == 4


def test_a_sessions_phases_end_with_it():
    for _ in range(2):
        with jtrace.Profiler(["perf"]).session() as session:
            session.phase("inside")
        assert [phase.name for phase in session.phases] == ["(start)", "inside"]


def test_a_childs_phases_have_none_of_this_processs_instruments():
    code = "import sys, jtrace; jtrace.phase('idle'); print(flush=True); sys.stdin.read()"
    rows = Rows()
    with started(*python(code)) as child:
        child.stdout.readline()
        with Profiler([], instruments=[rows]).session() as session:
            rows.total += 7
    assert {p.name: (p.pid, values(p)) for p in session.phases} == {
        "(start)": (os.getpid(), {"rows": 7}),
        "idle": (child.pid, {}),
    }


def test_an_exception_ends_the_session_and_passes_through():
    def fail(session):
        with session:
            session.phase("broken")
            raise KeyError

    session = Profiler(["perf"]).session()
    with pytest.raises(JtraceError, match="has not started"):
        session.poll()
    with pytest.raises(KeyError):
        fail(session)
    assert names(session.phases) == ["(start)", "broken"]
    with pytest.raises(JtraceError, match="started before"):
        session.start()


def is_idle(pid):
    before = psutil.Process(pid).cpu_times()
    time.sleep(0.5)
    return psutil.Process(pid).cpu_times() == before


@pytest.mark.slow
def test_the_tracer_goes_on_while_nobody_takes_phases():
    limit = MAX_UNREAD_PHASES
    code = f"""
        import os, sys, time, jtrace
        print(flush=True)
        sys.stdin.read(1)
        for _ in range({limit // 1000 + 4}):
            if not (child := os.fork()):
                for _ in range(1000):
                    jtrace.phase("turn")
                os._exit(0)
            os.waitpid(child, 0)
            time.sleep(0.05)
    """
    with started(*python(code)) as program:
        program.stdout.readline()
        with Profiler(["perf"]).attach(pid=program.pid) as session:
            release(program)
            program.wait()
            wait_until(lambda: is_idle(*workers_of()))
    report = session.report.to_dict()
    assert by_name(report["phases"])["turn"]["count"] == limit + 4000
    assert report["lost"]["unread_phases"] > 0
    assert has_note(report, "waiting to be taken")
    assert limit <= len(list(session.phases)) < limit + 4000


def test_forks_neither_end_the_session_nor_keep_it_alive():
    code = """
        import os, sys, time, jtrace
        with jtrace.Profiler(["perf"]).session() as session:
            if not (child := os.fork()):
                jtrace.phase("child")
                try:
                    session.poll()
                except jtrace.JtraceError as error:
                    print(error)
                sys.exit()  # through the session's exit, and Python's own
            os.waitpid(child, 0)
            session.phase("parent")
            read_end, write_end = os.pipe()
            if not os.fork():
                os.close(write_end)
                os.read(read_end, 1)
                os._exit(0)
        print(*sorted({phase.name for phase in session.phases}))
    """
    result = run_python(python(code))
    refusal, seen = result.stdout.splitlines()
    assert "belongs to the process that started it" in refusal
    assert seen == "(start) child parent"
    assert not result.stderr


def test_the_worker_ends_when_its_client_is_killed_and_a_fork_lives_on():
    code = """
        import ctypes, time, jtrace
        session = jtrace.Profiler(["perf"]).session().start()
        if ctypes.PyDLL(None).fork():  # unseen by Python's fork handlers
            print(flush=True)
        time.sleep(100)
    """
    with started(*python(code)) as client:
        client.stdout.readline()
        (worker,) = workers_of(client.pid)
        client.kill()
        wait_until(lambda: has_ended(worker))


def test_ctrl_c_does_not_reach_the_worker():
    code = """
        import signal, time, jtrace
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with jtrace.Profiler(["perf"]).session() as session:
            try:
                print(flush=True)
                time.sleep(100)
            except KeyboardInterrupt:
                session.phase("after")
        print(*(phase.name for phase in session.phases))
    """
    with started(*python(code), stderr=subprocess.PIPE) as client:
        client.stdout.readline()
        os.killpg(client.pid, signal.SIGINT)
        assert client.communicate(timeout=60) == ("(start) after\n", "")


def test_a_worker_that_is_killed_is_an_error_and_one_that_is_forgotten_ends():
    session = Profiler(["perf"]).session().start()
    os.kill(*workers_of(), signal.SIGKILL)
    with pytest.raises(JtraceError, match="ended early"):
        session.end()
    with pytest.raises(JtraceError, match="ended early"):
        list(session.phases)

    Profiler(["perf"]).session().start()
    gc.collect()
    assert not workers_of()


def test_a_daemon_with_no_streams_and_a_default_timeout_is_measured(tmp_path):
    code = """
        import os, pathlib, socket, sys, jtrace
        socket.setdefaulttimeout(0.001)
        os.closerange(0, 3)
        with jtrace.Profiler().session() as session:
            for _ in range(1500):
                session.phase("turn")
        pathlib.Path(sys.argv[1]).write_text(str(len(list(session.phases))))
        os._exit(0)
    """
    run_python(python(code, tmp_path / "count"))
    assert (tmp_path / "count").read_text() == "1501"


@pytest.mark.noisy
def test_attaching_to_a_process_ends_with_it(actor):
    with started(*script(actor, "say ready await phase a burn .1 phase b sleep .05")) as program:
        program.stdout.readline()
        with Profiler().attach(pid=program.pid) as session:
            release(program)
            taken = list(session.phases)
            assert session.summary.duration_ms >= 150
    assert names(taken)[:3] == ["(unknown)", "a", "b"]
    assert values(taken[1])["proc_cpu_time"] == near(0.1)
    assert_adds_up(taken, session.report)


def test_a_target_that_is_not_there():
    with pytest.raises(JtraceError, match="no process with PID"):
        Profiler().attach(pid=2**22 + 1).start()
    with pytest.raises(JtraceError, match="no cgroup"):
        Profiler().attach(cgroup="/no/such/group").start()
    assert not workers_of()


def phase_in_cgroup(actor, group, acts):
    acts = f"enter {group}/cgroup.procs say ready await phase work {acts} phase end say done await"
    with started(*script(actor, acts)) as program:
        program.stdout.readline()
        with Profiler(["procfs", "cgroups"]).attach(cgroup=group) as session:
            release(program)
            program.stdout.readline()
    return values(next(phase for phase in session.phases if phase.name == "work"))


@pytest.mark.parametrize("hierarchy", [("cgroup2",), ("cgroup", "cpuacct")], ids=str)
def test_a_cgroups_cpu_time_agrees_with_the_ledger(actor, new_cgroup, hierarchy):
    work = phase_in_cgroup(actor, new_cgroup(*hierarchy), "sleep .1 keep 30 burn .2 sleep .1")
    assert work["cgroup_cpu_time"] == pytest.approx(work["proc_cpu_time"], rel=0.03)
    assert 30 * MEBIBYTE < work["proc_pss_max"] < 36 * MEBIBYTE


def test_throttling_in_cgroup_v1(actor, new_cgroup):
    group = new_cgroup("cgroup", "cpu")
    (group / "cpu.cfs_period_us").write_text("20000")
    (group / "cpu.cfs_quota_us").write_text("4000")
    work = phase_in_cgroup(actor, group, "burn .1 sleep .1")
    stat = dict(line.split() for line in (group / "cpu.stat").read_text().splitlines())
    assert 0 < work["cgroup_nr_throttled"] <= work["cgroup_nr_periods"]
    assert work["cgroup_throttled_time"] == pytest.approx(int(stat["throttled_time"]) / 1e9, 0.2)


def test_instruments_give_deltas_for_each_occurrence():
    rows = Rows()
    instruments = [rows, jtrace.WallClock(), jtrace.PerfCounter("page-faults")]
    with Profiler(["perf"], instruments=instruments).session() as session:
        for name, count in (("a", 1), ("b", 20), ("a", 300)):
            session.phase(name)
            rows.total += count
            time.sleep(0.02)
        with jtrace.phase("é" * 100):
            rows.total += 4000
    taken = list(session.phases)
    assert [values(phase)["rows"] for phase in taken] == [0, 1, 20, 300, 4000, 0]
    assert values(taken[2])["wall-clock"] >= 20e6
    assert {"page-faults", "instrument_page-faults"} <= taken[1].metrics.keys()
    assert by_name(session.report.rows())["a"]["instruments.rows"] == 301
    assert "rows (rows)" in str(session.report)
    assert not listeners.current


def test_instruments_follow_zones_through_recursion_and_tasks():
    rows = Rows()

    def recurse(depth):
        with jtrace.zone("recursive"):
            rows.total += 1
            if depth:
                recurse(depth - 1)

    async def task(name, count):
        with jtrace.zone(name):
            for _ in range(3):
                rows.total += count
                await asyncio.sleep(0)

    async def both():
        await asyncio.gather(task("tens", 10), task("hundreds", 100))

    with Profiler(["perf"], instruments=[rows]).session() as session:
        with jtrace.zone("outer"):
            recurse(4)
            rows.total += 1000
        asyncio.run(both())
    assert {row["path"]: row["instruments.rows"] for row in session.report.rows("zones")} == {
        "outer": 1005,
        "outer/recursive": 5,
        "tens": 30,
        "hundreds": 300,
    }


@pytest.mark.parametrize("failure", [lambda: 1 / 0, lambda: "many", lambda: float("nan")])
def test_a_failing_instrument_costs_only_its_own_figures(failure):
    rows, broken = Rows(), Rows()
    broken.name = "broken"
    with Profiler([], instruments=[broken, rows]).session() as session:
        session.phase("fine")
        session.phase("spoilt")
        broken.read = failure
        with jtrace.zone("any"):
            rows.total += 2
    assert list(map(values, session.phases))[1:] == [{"broken": 0, "rows": 0}, {"rows": 2}]
    report = session.report.to_dict()
    assert by_name(report["phases"])["spoilt"]["instruments"] == {"broken": None, "rows": 2}
    assert has_note(report, "The instrument broken failed")


def test_the_examples_run():
    assert "\nsort: " in example("session")
    assert "\nsearch 2 " in example("attach")
    assert "insert: rows-changed: 3,000 rows\ndelete: rows-changed: 300" in example("instruments")
