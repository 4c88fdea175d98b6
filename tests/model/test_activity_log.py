import pytest

from jtrace.model import activity_log
from jtrace.model.activity_log import ActivityLog
from jtrace.model.window import EnergyReading, Gauge

from support.windows import PACKAGE, SECOND, setup, steps, window


def reading(at_s, joules, *ticks, warm_up=False):
    """`ticks` has each CPU's busy and idle totals, or None while it is offline."""
    values = {"ram_used": 1000 * at_s}
    for cpu, pair in enumerate(ticks):
        if pair:
            values[f"busy_ticks:{cpu}"], values[f"idle_ticks:{cpu}"] = pair
    gauges = tuple(Gauge(name, at_s * SECOND, value) for name, value in values.items())
    readings = (EnergyReading(PACKAGE.name, joules and joules * 10**6),)
    return window(at_s - 1, at_s, gauges=gauges, readings=readings, warm_up=warm_up)


def describe(stretches_s, *windows):
    log = ActivityLog(setup(PACKAGE))
    for step in steps(setup(PACKAGE), windows):
        log.add(step)
    log.end_at(windows[-1].end_ns)
    return log.describe([(round(a * SECOND), round(b * SECOND)) for a, b in stretches_s])


START = reading(1, 999, (0, 0), (0, 0), warm_up=True)


def test_slices_cut_intervals_and_averages_are_weighed_by_time():
    windows = (START, reading(2, 10, (100, 0), (50, 50)), reading(3, 40, (100, 100), (50, 150)))
    figures = describe([(1.25, 1.5), (1.5, 2.25)], *windows)
    assert figures["ps_dt"] == figures["rapl_dt"] == [0.25, 0.5, 0.25]
    assert figures["ps_core"] == [[100, 50], [100, 50], [0, 0]]
    assert figures["ps_core_avg"] == 112.5
    assert figures["ps_ram_avg"] == 1750
    assert (figures["rapl_power"], figures["rapl_power_avg"]) == ([10, 10, 40], 17.5)
    assert describe([(2.5, 2.5)], *windows)["rapl_power_avg"] == 40


def test_an_interval_in_which_nothing_moved_joins_the_next():
    windows = (START, reading(2, 0, (1, 0), (0, 0)), reading(3, 30, (100, 100), (0, 200)))
    figures = describe([(1, 3)], *windows)
    assert (figures["ps_core"], figures["rapl_power"]) == ([[50, 0]], [15])


def test_what_is_unknown_is_none():
    windows = (START, reading(2, 10, (100, 0), (100, 0)), reading(3, None, (200, 0), None))
    figures = describe([(1, 3)], *windows)
    assert figures["ps_core"] == [[100, 100], [100, None]]
    assert (figures["rapl_power"], figures["rapl_power_avg"]) == ([10, None], None)
    assert describe([(1, 2)], *windows)["rapl_power_avg"] == 10


def test_a_counter_that_stopped_is_not_taken_to_go_on():
    windows = [reading(t, 10 * (t == 2), (t, t), (t, t)) for t in range(2, 7)]
    assert describe([(1, 6)], START, *windows)["rapl_power"] == [10, None]


def test_a_long_trace_is_thinned_and_keeps_its_averages(monkeypatch):
    monkeypatch.setattr(activity_log, "MAX_READINGS", 16)
    windows = [reading(t, t % 3 + 1, (t - 1, t - 1), (0, t)) for t in range(2, 101)]
    figures = describe([(1, 100)], START, *windows)
    assert max(len(figures[key]) for key in ("ps_dt", "rapl_dt")) <= 16
    assert (figures["rapl_power_avg"], figures["ps_core_avg"]) == pytest.approx((2, 50))
