from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jtrace.model import history
from jtrace.model.gpu_slice import GpuSlice
from jtrace.model.history_rows import PARTS
from jtrace.model.meter_join import with_meter_log
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Domain, SplitOptions, SplitRules
from jtrace.model.window import EnergyReading

from support.meters import watts
from support.reports import DRAM, GPU
from support.windows import PACKAGE, SECOND, account, report_of, setup, steps, window

IDLE_AT_10_W = SplitRules(SplitOptions(idle_w=10))


def series(report, name):
    return [stretch.watts[name] for stretch in report.history]


def integral_j(report, name):
    return sum(
        (each.watts[name] or 0) * (each.end_s - each.start_s) * each.coverage.get(name, 1)
        for each in report.history
    )


def reading(domain, joules):
    return EnergyReading(domain.name, None if joules is None else round(joules * 1e6))


def seconds_of(*joules):
    return [
        window(s, s + 1, account(cpu_s=1), readings=(reading(PACKAGE, drawn),))
        for s, drawn in enumerate(joules)
    ]


def with_slices(step, *slices):
    return step._replace(attribution=step.attribution._replace(gpu_slices=slices))


def test_each_stretch_has_the_load_and_the_split():
    report = report_of(
        setup(PACKAGE, split=IDLE_AT_10_W),
        window(4, 5, joules=99, warm_up=True),
        window(5, 7, account(cpu_s=3), others_s=1, joules=100),
    )
    (stretch,) = report.history
    assert (stretch.start_s, stretch.end_s, stretch.cpu_s, stretch.cpus) == (0, 2, 3, 1.5)
    parts = {"idle": 10, "target": 30, "others": 10, "unattributed": 0}
    assert stretch.watts == {"machine": 50, **parts, "domain:package-0": 50}
    assert not stretch.coverage


def test_an_estimate_has_no_domains_and_energy_that_is_off_has_no_watts():
    windows = [window(0, 1, account(cpu_s=1), others_s=0.5, joules=0)]
    parts = {"idle": 4, "target": 4, "others": 2, "unattributed": 0}
    assert report_of(setup(PACKAGE), *windows).history[0].watts == {"machine": 10, **parts}
    off = report_of(setup(energy="off"), window(0, 1, account(cpu_s=1)))
    assert [(each.cpu_s, each.watts) for each in off.history] == [(1, {})]


def test_a_slow_sensor_pays_for_all_its_windows_and_the_time_since_is_unknown():
    report = report_of(setup(PACKAGE), *seconds_of(0, 0, 90, 0, 100, 0))
    assert series(report, "machine") == [30, 30, 30, 50, 50, None]
    assert series(report, "idle")[-1] is None


def test_domains_may_keep_different_paces_and_a_dead_one_is_left_out():
    dead = Domain("package-1", 1, True)
    windows = [
        window(s, s + 1, readings=(reading(PACKAGE, 20), reading(DRAM, drawn), reading(dead, 0)))
        for s, drawn in enumerate([0, 8, 0, 8, 0])
    ]
    report = report_of(setup(PACKAGE, DRAM, dead), *windows)
    assert series(report, "machine") == [24, 24, 24, 24, None]
    assert series(report, "domain:package-0") == [20] * 5
    assert series(report, "domain:package-1") == [None] * 5


def test_a_lost_reading_is_a_gap_with_the_time_that_waited_for_it():
    report = report_of(setup(PACKAGE), *seconds_of(20, 0, None, *[30] * 200))
    assert series(report, "machine")[:4] == [20, None, None, 30]
    too_much_lost = report_of(setup(PACKAGE), *seconds_of(20, None, 30))
    assert [each.watts for each in too_much_lost.history] == [
        {"domain:package-0": drawn} for drawn in (20, None, 30)
    ]


def test_windows_of_microseconds_make_no_spike():
    edges_s = [0, 0, 0.000_002, 1, 1.000_003, 1.000_006, 1.000_006]
    windows = [
        window(begin_s, end_s, joules=drawn)
        for (begin_s, end_s), drawn in zip(
            pairwise(edges_s), [0, 0.02, 20, 0.02, 0, 0], strict=True
        )
    ]
    assert series(report_of(setup(PACKAGE), *windows), "machine") == [pytest.approx(20, rel=0.01)]
    assert report_of(setup(), window(1, 1)).history == report_of(setup()).history == ()


def test_a_gpus_slices_go_back_to_their_own_time():
    trace_setup = setup(gpus=(GPU,))
    rollup = Rollup(trace_setup)
    *early, last = steps(trace_setup, [window(s, s + 1) for s in range(4)])
    for step in early:
        rollup.add(step)
    assert series(rollup.report(), "gpu:GPU-1") == [None] * 3
    draws = [(0, 1, 70 * 10**6), (1, 2, None), (2, 2.5, 100 * 10**6)]
    slices = [GpuSlice(GPU.uuid, b * SECOND, int(e * SECOND), {}, False, uj) for b, e, uj in draws]
    rollup.add(with_slices(last, *slices))
    report = rollup.report()
    assert series(report, "gpu:GPU-1") == [70, None, 200, None]
    assert [each.coverage for each in report.history] == [{}, {}, {"gpu:GPU-1": 0.5}, {}]


def test_a_meters_last_reading_stands_in_only_until_the_next():
    rollup = Rollup(setup())
    news = [watts((0, 100), (1, 100)), watts(), watts((3, 300), (3.5, None)), watts()]
    seen = []
    for step in steps(setup(), [window(s, s + 1, meters=each) for s, each in enumerate(news)]):
        rollup.add(step)
        seen.append(series(rollup.report(), "meter:wall"))
    assert seen == [[100], [100, 100], [100, 150, 250], [100, 150, 250, None]]


def test_a_battery_that_never_discharged_has_no_series():
    resting = window(0, 1, meters=watts((0, None), kind="battery"))
    assert report_of(setup(energy="off"), resting).history[0].watts == {}


def test_a_joined_log_stands_beside_a_live_meter_and_replaces_its_earlier_self():
    report = report_of(setup(), *(window(s, s + 1, meters=watts((s, 70))) for s in range(4)))
    brief = with_meter_log(report, "wall", watts((0, 10), (0.5, 10), (1, 10))[0].readings)
    assert series(brief, "log:wall") == [10, 10, None, None]
    assert brief.history[1].coverage == {"log:wall": 0.5}
    whole = with_meter_log(brief, "wall", watts(*((s, 10 * s) for s in range(5)))[0].readings)
    assert series(whole, "log:wall") == [5, 15, 25, 35]
    assert series(whole, "meter:wall") == [70] * 4
    assert not any(each.coverage for each in whole.history)


@pytest.mark.parametrize("detail", [1, 3])
def test_ten_hours_take_a_few_hundred_stretches_of_like_length(detail):
    kept, most = history.History(setup(), detail), history.MAX_STRETCHES * detail
    (step,) = steps(setup(), [window(0, 1)])
    for second in range(36_000):
        kept.add(
            step.window._replace(start_ns=second * SECOND, end_ns=(second + 1) * SECOND),
            step.attribution,
            SECOND,
        )
        if second % 9_000 == 8_999:
            stretches = kept.stretches("estimated", 0)
            assert most / 3 < len(stretches) <= most
    assert {(each.cpus, each.watts["idle"]) for each in stretches} == {(1, 4)}
    assert max(each.end_s - each.start_s for each in stretches) < 4 * 36_000 / most


WINDOWS = st.lists(
    st.tuples(
        st.sampled_from([0.000_004, 0.003, 0.01, 0.3, 1]),
        st.floats(0, 2),
        st.tuples(*[st.sampled_from([0, 0, 0.02, 7, 90])] * 2),
        st.none() | st.integers(1, 500),
    ),
    min_size=1,
    max_size=40,
)


def _random_steps(trace_setup, drawn):
    edges_s = list(accumulate((length_s for length_s, *_ in drawn), initial=0))
    windows = []
    for (begin_s, end_s), (length_s, cpus, joules, meter_w) in zip(
        pairwise(edges_s), drawn, strict=True
    ):
        joules = (1, 1) if end_s == edges_s[-1] else joules  # else some are still to come
        readings = tuple(map(reading, trace_setup.domains, joules))
        meters = watts((begin_s + 1.2 * length_s, meter_w))
        work = account(cpu_s=cpus * length_s)
        windows.append(
            window(begin_s, end_s, work, others_s=length_s, readings=readings, meters=meters)
        )
    late = []
    for step in steps(trace_setup, windows):
        late.append(GpuSlice(GPU.uuid, *step.window[:2], {}, False, step.window.duration_ns // 7))
        is_due = len(late) == 3 or step.window is windows[-1]
        yield with_slices(step, *late) if is_due else step
        late = [] if is_due else late


@settings(max_examples=60)
@given(WINDOWS, st.sampled_from([(), (PACKAGE, DRAM)]))
def test_integrals_agree_with_the_totals_however_often_they_are_asked_for(drawn, domains):
    trace_setup = setup(*domains, gpus=(GPU,), split=IDLE_AT_10_W)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "MAX_STRETCHES", 8)
        watched, unwatched = Rollup(trace_setup), Rollup(trace_setup)
    for step in _random_steps(trace_setup, drawn):
        watched.add(step)
        unwatched.add(step)
        report = watched.report()
    assert report.history == unwatched.report().history
    assert len(report.history) <= 8
    edges_s = [0, *(edge_s for each in report.history for edge_s in each[:2]), report.wall_s]
    assert edges_s[::2] == edges_s[1::2]
    assert sum(each.cpu_s for each in report.history) == pytest.approx(report.total.cpu_s)

    totals_j = {part: getattr(report.energy, f"{part}_j") for part in ("machine", *PARTS)}
    totals_j |= {f"domain:{domain.name}": domain.joules for domain in report.energy.domains}
    totals_j["gpu:GPU-1"] = report.gpus[0].board_j
    for name, joules in totals_j.items():
        assert integral_j(report, name) == pytest.approx(joules, rel=1e-5, abs=1e-4), name
    if (meter := report.meters[0].total).mean_w is not None:
        joules = meter.mean_w * meter.coverage * report.wall_s
        assert integral_j(report, "meter:wall") == pytest.approx(joules, abs=0.03 * report.wall_s)
    for each in report.history:
        assert sum(each.watts[p] for p in PARTS) == pytest.approx(each.watts["machine"], abs=1e-5)
