import errno
import json
import mmap
import os
import pickle
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from jtrace.api import measure as measure_module
from jtrace.api.events import (
    Cache,
    CacheId,
    CacheOp,
    CacheResult,
    Hardware,
    Raw,
    Software,
    perf_name,
)
from jtrace.api.measure import Measure, PartialRead, measure
from jtrace.errors import JtraceError
from jtrace.kernel import counter_groups, perf_events
from jtrace.kernel.counts import Count
from jtrace.kernel.event_names import parse_event
from jtrace.kernel.thread_events import parse_thread_event

from support.counting import (
    about,
    burn,
    in_thread,
    on_cpu,
    paranoia,
    perf_descriptors,
    require_perf,
    run_python,
    simulate_pmu,
    touch_pages,
)
from support.machine import ROOT, two_cpus

# The first comes from getrusage, the second from a perf counter.
FAULTS = [Software.PAGE_FAULTS, "page-faults:u"]
HAS_PMU = any(
    pmu.name == "cpu" or (pmu / "cpus").exists()
    for pmu in Path("/sys/bus/event_source/devices").glob("*")
)


@pytest.fixture(autouse=True)
def _no_leaks():
    require_perf()
    before = perf_descriptors()
    yield
    assert perf_descriptors() <= before


def nap(times):
    for _ in range(times):
        time.sleep(0.001)


class TestEvents:
    @pytest.mark.parametrize(("kind", "events", "size"), [(0, Hardware, 10), (1, Software, 9)])
    def test_members_are_in_the_kernels_order(self, tmp_path, kind, events, size):
        encodings = [parse_event(perf_name(event), tmp_path).encodings[0][:2] for event in events]
        assert encodings == [(kind, config) for config in range(size)]

    @pytest.mark.parametrize(
        ("event", "encoding"),
        [
            (Cache(CacheId.L1D, CacheOp.READ, CacheResult.ACCESS), (3, 0)),
            (Cache(CacheId.LL, CacheOp.WRITE, CacheResult.MISS), (3, 0x1_01_02)),
            (Cache(CacheId.NODE, CacheOp.PREFETCH, CacheResult.ACCESS), (3, 0x02_06)),
            (Raw(0x1C2), (4, 0x1C2)),
            (Raw(2**64 - 1), (4, 2**64 - 1)),
        ],
    )
    def test_cpu_events_count_user_space(self, tmp_path, event, encoding):
        (found,) = parse_thread_event(perf_name(event), tmp_path).encodings
        assert (found.type, found.config, found.exclusions) == (*encoding, 0x60)

    def test_modifiers_can_add_the_kernel(self, tmp_path):
        assert parse_thread_event("cycles:ukh", tmp_path).encodings[0].exclusions == 0


class TestCounts:
    def test_each_event_gets_its_own_count(self):
        events = [*FAULTS, "minor-faults:u", Software.PAGE_FAULTS_MIN, "alignment-faults", "faults"]
        assert measure(events, touch_pages, 2000) == [*[about(2000)] * 4, 0, about(2000)]

    def test_faults_inside_a_system_call_count(self):
        size = 1000 * mmap.PAGESIZE
        with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as memory, open("/dev/zero", "rb") as zero:
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            assert measure(FAULTS, zero.readinto, memory) == [about(1000), about(0)]

    def test_the_clocks_give_cpu_time_and_leave_out_sleep(self):
        counts = measure([Software.TASK_CLOCK, "cpu-clock"], lambda: (burn(0.05), time.sleep(0.1)))
        assert counts == [pytest.approx(0.05e9, rel=0.1)] * 2

    def test_switches_agree_with_getrusage(self):
        before = resource.getrusage(resource.RUSAGE_THREAD)
        (switches,) = measure([Software.CONTEXT_SWITCHES], nap, 50)
        after = resource.getrusage(resource.RUSAGE_THREAD)
        assert 40 <= switches <= after.ru_nvcsw + after.ru_nivcsw - sum(before[-2:])

    def test_migrations(self, kernel):
        cpus = two_cpus()

        def hop():
            for index in range(1, 21):
                os.sched_setaffinity(0, {cpus[index % 2]})

        with on_cpu(cpus[0]):
            assert measure([Software.CPU_MIGRATIONS, "alignment-faults"], hop) == [20, 0]

    def test_other_threads_and_children_are_left_out(self):
        def delegate():
            in_thread(touch_pages, 5000)
            subprocess.run([sys.executable, "-c", "bytearray(50 << 20)"], check=True)

        assert max(measure(FAULTS, delegate)) < 500

    def test_every_argument_reaches_the_function(self):
        calls = []
        assert measure([], lambda *a, **k: calls.append((a, k)), 1, events=2, fn=3) == []
        assert calls == [((1,), {"events": 2, "fn": 3})]

    def test_calls_nest(self):
        inner = []
        outer = measure(
            FAULTS, lambda: (inner.extend(measure(FAULTS, touch_pages, 500)), touch_pages(700))
        )
        assert (inner, outer) == ([about(500)] * 2, [about(1200)] * 2)

    def test_an_exception_passes_through_and_frees_the_counters(self):
        before = perf_descriptors()
        with pytest.raises(ZeroDivisionError) as _traceback_is_kept:
            measure(FAULTS, divmod, 1, 0)
        assert perf_descriptors() == before

    @pytest.mark.skipif(not HAS_PMU, reason="needs a PMU")
    def test_instructions_grow_with_the_work(self):
        (few,), (many,) = (measure([Hardware.INSTRUCTIONS], sum, range(10**n)) for n in (6, 7))
        assert 7 < many / few < 15


class TestMeasure:
    def test_only_enabled_spans_add_up(self):
        counters = Measure(FAULTS)
        touch_pages(300)
        assert counters.read() == [0, 0]
        for total in (1000, 2000):
            counters.enable()
            touch_pages(500)
            counters.enable()
            assert counters.read() == [about(total - 500)] * 2
            touch_pages(500)
            counters.disable()
            touch_pages(300)
            counters.disable()
            assert counters.read() == [about(total)] * 2

    def test_with_frees_the_counters_and_can_be_entered_again(self):
        before = perf_descriptors()
        counters = Measure(FAULTS)
        for total in (1000, 2000):
            with counters:
                assert perf_descriptors() == before + 1
                touch_pages(1000)
            touch_pages(300)
            assert perf_descriptors() == before
            assert counters.read() == [about(total)] * 2

    def test_dropping_it_frees_the_counters(self):
        before = perf_descriptors()
        Measure(FAULTS).enable()
        assert perf_descriptors() == before

    def test_it_counts_the_thread_that_enables_it(self):
        counters = Measure(FAULTS)
        in_thread(lambda: (counters.enable(), touch_pages(1000), counters.disable()))
        touch_pages(300)
        assert counters.read() == [about(1000)] * 2

    @pytest.mark.parametrize("method", ["enable", "disable", "read"])
    def test_another_thread_cannot_use_it_while_it_counts(self, method):
        with Measure(FAULTS) as counters, pytest.raises(JtraceError, match="another thread"):
            in_thread(getattr(counters, method))

    def test_a_forked_child_leaves_its_parents_counters_running(self):
        output = run_python("""
            import os
            from jtrace.api.measure import Measure
            from support.counting import touch_pages
            with Measure(["faults:u"]) as counters:
                if child := os.fork():
                    os.waitpid(child, 0)
                    touch_pages(5000)
            try:
                print(*counters.read())
            except Exception as error:
                print(error)
        """)
        in_child, in_parent = output.splitlines()
        assert "another thread or process" in in_child
        assert 5000 <= int(in_parent) < 6000


class TestWithoutRoot:
    def test_the_counts_are_right(self):
        output = run_python(
            """
            import time
            from jtrace.api.measure import measure
            from support.counting import touch_pages
            def work():
                touch_pages(1000)
                for _ in range(500):
                    time.sleep(0.0005)
            def timed():
                global inside_ns
                start_ns = time.thread_time_ns()
                work()
                inside_ns = time.thread_time_ns() - start_ns
            print([*measure(["faults", "faults:u", "cs", "task-clock"], timed), inside_ns])
            """,
            privileged=False,
        )
        faults, user_faults, switches, clock_ns, inside_ns = json.loads(output)
        assert [faults, user_faults] == [about(1000)] * 2
        assert switches >= 400
        assert inside_ns <= clock_ns < inside_ns + 2e6

    def test_an_event_that_would_read_zero_is_refused(self):
        if paranoia() != 2:
            pytest.skip("needs perf_event_paranoid 2")
        code = """
            from jtrace.api.measure import measure
            try:
                measure(["migrations"], int)
            except Exception as error:
                print(error)
        """
        assert "migrations counts inside the kernel" in run_python(code, privileged=False)

    def test_where_perf_is_forbidden_the_accounted_events_still_work(self, monkeypatch):
        def forbid(*_):
            raise OSError(errno.EPERM, "Operation not permitted")

        monkeypatch.setattr(perf_events, "syscall", forbid)
        with pytest.raises(JtraceError, match=r"forbidden here; .*perf_event_paranoid"):
            measure([Hardware.INSTRUCTIONS], int)
        assert measure([Software.PAGE_FAULTS], touch_pages, 500) == [about(500)]


class TestSimulatedPmu:
    @pytest.fixture
    def hybrid(self, tmp_path, monkeypatch):
        cpus = two_cpus()
        for pmu, kind, cpu in zip(("cpu_core", "cpu_atom"), (4, 10), cpus, strict=True):
            (tmp_path / pmu).mkdir()
            (tmp_path / pmu / "type").write_text(str(kind))
            (tmp_path / pmu / "cpus").write_text(str(cpu))
        parse = partial(parse_thread_event, pmu_folder=str(tmp_path))
        monkeypatch.setattr(measure_module, "parse_thread_event", parse)
        simulate_pmu(monkeypatch, lambda encoding: min(encoding.cpus or cpus))
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, cpus)
        yield cpus
        os.sched_setaffinity(0, allowed)

    @staticmethod
    def work_on(*cpus):
        for cpu in cpus:
            with on_cpu(cpu):
                touch_pages(1000)
                burn(0.05)

    def test_a_multiplexed_count_raises_with_estimates(self, monkeypatch):
        cpus = two_cpus()
        simulate_pmu(monkeypatch, lambda _: cpus[0])
        with on_cpu(cpus[0]), pytest.raises(PartialRead, match=r"cycles .* multiplexed") as raised:
            measure([Software.PAGE_FAULTS, Hardware.CPU_CYCLES], self.work_on, *cpus)
        error = pickle.loads(pickle.dumps(raised.value))
        assert error.coverage == [1.0, pytest.approx(0.5, abs=0.3)]
        assert error.estimates[0] == about(2000)
        assert round(error.estimates[1] * error.coverage[1]) == about(1000)

    def test_a_counter_that_never_ran_has_no_estimate(self, monkeypatch):
        cpus = two_cpus()
        simulate_pmu(monkeypatch, lambda _: cpus[0])
        with on_cpu(cpus[1]), pytest.raises(PartialRead) as raised:
            measure([Hardware.CPU_CYCLES], touch_pages, 100)
        assert (raised.value.estimates, raised.value.coverage) == ([None], [0.0])

    def test_scaling(self):
        count = Count(100, enabled_ns=10, running_ns=5)
        assert (count.estimate, count.coverage, count.exact) == (200, 0.5, False)

    def test_a_group_that_the_kernel_refuses_is_split(self, monkeypatch):
        simulate_pmu(monkeypatch, lambda _: -1, group_limit=3)
        assert measure(list(Hardware), touch_pages, 1000) == [about(1000)] * 10

    def test_a_group_that_is_accepted_but_never_runs_is_split(self, monkeypatch):
        simulate_pmu(monkeypatch, lambda _: -1)
        really_read = counter_groups.CounterGroup.read

        def read(group):
            reading = really_read(group)
            return reading._replace(running_ns=0) if len(reading.values) > 4 else reading

        monkeypatch.setattr(counter_groups.CounterGroup, "read", read)
        assert measure(list(Hardware), touch_pages, 1000) == [about(1000)] * 10

    @pytest.mark.parametrize("route", [(0,), (1,), (0, 1), (1, 0), (0, 1, 0, 1)])
    def test_both_kinds_of_core_add_up_unscaled(self, hybrid, route):
        counts = measure(
            ["cycles", "instructions", Raw(1)], self.work_on, *(hybrid[step] for step in route)
        )
        assert counts == [about(1000 * len(route))] * 3

    def test_an_event_of_one_kind_of_core_is_not_scaled(self, hybrid):
        with pytest.raises(PartialRead, match="sched_setaffinity") as raised:
            measure(["cpu_core/config=1/"], self.work_on, *hybrid)
        assert raised.value.estimates == [None]
        with on_cpu(hybrid[0]):
            assert measure(["cpu_core/config=1/"], touch_pages, 1000) == [about(1000)]


class TestBadInput:
    @pytest.mark.skipif(HAS_PMU, reason="needs a machine with no PMU")
    @pytest.mark.parametrize(
        "event",
        [Hardware.INSTRUCTIONS, Raw(0xC0), Cache(CacheId.LL, CacheOp.READ, CacheResult.MISS)],
    )
    def test_a_missing_pmu_is_named_before_the_call(self, event):
        before = perf_descriptors()
        with pytest.raises(JtraceError, match=r"no PMU.*; use bare metal") as _traceback_is_kept:
            measure([*FAULTS, event], pytest.fail, "it was called")
        assert perf_descriptors() == before

    def test_running_out_of_descriptors(self):
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
        try:
            with pytest.raises(JtraceError, match="ulimit -n"):
                Measure(["faults:u"] * 101)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    @pytest.mark.parametrize(
        ("name", "words"),
        [
            ("instrucions", "did you mean 'instructions'"),
            ("", "unknown event"),
            ("a\0b", "unknown event"),
            ("cs:u", "leaves out the kernel"),
            ("migrations:u", "leaves out the kernel"),
            ("task-clock:u", "cannot tell user time"),
        ],
    )
    def test_bad_names(self, name, words):
        with pytest.raises(JtraceError, match=words):
            Measure([name])

    @pytest.mark.parametrize(
        ("call", "words"),
        [
            (lambda: Measure("cycles"), "must be a list"),
            (lambda: Measure(Software.TASK_CLOCK), "must be a list"),
            (lambda: Measure({"cs", "faults"}), "must be a list"),
            (lambda: Measure([3]), "an event is"),
            (lambda: Measure([CacheId.LL]), "an event is"),
            (lambda: measure(["cs"], sum(range(3))), "pass the function itself"),
            (lambda: measure(["cs"], lambda: (yield)), "runs none of its code"),
            (lambda: Cache(CacheOp.READ, CacheId.LL, CacheResult.MISS), "Cache takes"),
            (lambda: Raw("0xc0"), "Raw takes"),
        ],
    )
    def test_wrong_types(self, call, words):
        with pytest.raises(TypeError, match=words):
            call()

    @pytest.mark.parametrize("config", [-1, 2**64])
    def test_a_raw_event_has_64_bits(self, config):
        with pytest.raises(JtraceError, match="64-bit"):
            Raw(config)


def test_the_example_runs_without_root():
    code = f"import runpy; runpy.run_path({str(ROOT / 'examples/measure.py')!r})"
    zeroing, sorting, summing = run_python(code, privileged=False).splitlines()
    assert int(zeroing.split()[3].replace(",", "")) > 0
    assert float(sorting.split()[1]) > 0
    assert ("no PMU" in summing) != HAS_PMU
