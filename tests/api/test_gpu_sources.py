"""In programs of their own, since the loader reads LD_LIBRARY_PATH only at the start."""

import json

import pytest

from support.api import python, run_python
from support.gpus import FULL_W, IDLE_W, Driver, amd_card, gpu_program
from support.running import by_name, trace


@pytest.fixture
def driver(build, tmp_path, monkeypatch):
    return Driver(build("nvml", "-shared", "-fPIC"), tmp_path / "driver", monkeypatch)


def printed(code):
    return json.loads(run_python(gpu_program(code)).stdout)


@pytest.mark.noisy
def test_a_session_has_each_gpus_metrics_and_waits_for_queued_work(kernel, driver, tmp_path):
    amd_card(tmp_path, watts=40)
    phases = printed(f"""
        import json
        queued = []
        jtrace.before_phase(lambda: queued and work(queued.pop()))
        define = {{"sysfs": "{tmp_path}", "sources.nvml.poll_interval": "20ms"}}
        with jtrace.Profiler(["nvml", "amdsmi"], define).session() as session:
            session.phase("rest")
            time.sleep(0.3)
            session.phase("train")
            queued.append(0.8)
        print(json.dumps([
            [p.name, p.duration_ms / 1000, {{s.name: {{m.name: m.value for m in s.metrics}}
             for s in p.sources}}] for p in session.phases
        ]))
    """)
    assert [name for name, _, _ in phases] == ["(start)", "rest", "train"]
    (_, _, rest), (_, train_s, train) = phases[1:]
    assert train_s >= 0.8
    assert train["nvml"]["gpu0_energy_target"] == pytest.approx(0.8 * FULL_W, rel=0.2)
    assert train["nvml"]["gpu0_energy_board"] >= train["nvml"]["gpu0_energy_target"]
    assert (train["nvml"]["gpu0_vram_max"], train["nvml"]["gpu0_use_max"]) == (3 << 30, 100)
    assert rest["nvml"]["gpu0_use_min"] == 0
    assert train["amdsmi"]["gpu1_energy_board"] == pytest.approx(40 * train_s, rel=0.01)


def test_activity_has_each_gpus_use_and_power(driver):
    driver.tell("count", 2)
    busy = printed("""
        import json
        with jtrace.Activity() as activity:
            activity.start_slice("busy")
            work(0.8, gpu=1)
        print(json.dumps(activity.get_slices()["busy"]))
    """)
    assert sum(busy["gpu_dt"]) == pytest.approx(busy["duration"])
    assert {len(row) for row in busy["gpu_core"] + busy["gpu_power"]} == {2}
    assert len(busy["gpu_dt"]) == len(busy["gpu_core"]) == len(busy["gpu_power"])
    assert busy["gpu_core_avg"] == pytest.approx(1, abs=0.2)
    assert busy["gpu_power_avg"] == pytest.approx(IDLE_W + FULL_W, rel=0.2)


def test_the_hook_runs_before_the_marker_and_only_under_a_tracer(kernel):
    code = """
        import jtrace, os, sys, time
        calls = []
        def wait():
            calls.append(jtrace.phase("inner") if len(calls) == 2 else time.sleep(0.1))
        jtrace.before_phase(wait)
        jtrace.phase("first")
        jtrace.phase("second")
        jtrace.phase("third")
        if not os.fork():
            jtrace.phase("child")
            os._exit(len(calls))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == len(calls)
        jtrace.before_phase(lambda: 1 / 0)
        jtrace.phase("last")
        sys.exit(len(calls))
    """
    phases = by_name(trace(*python(code), exit_code=3)["phases"])
    assert phases["first"]["wall_s"] >= 0.1
    assert "last" in phases
    # Another test's tracer, on this same file, would count as attached.
    assert run_python(python(code)).stderr == ""
