from math import ceil, log2

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jtrace.model.window import SpanGroup, ZoneOrigin

from support.windows import account, report_of, setup, window


def span(path, duration_ns):
    return SpanGroup(path, int(8 * log2(duration_ns)), 1, *[duration_ns] * 3)


@given(st.lists(st.integers(1, 10**12), min_size=1, max_size=200))
def test_percentiles_are_within_a_bucket(durations_ns):
    windows = (
        window(n, n + 1, zone_spans=(span(("z",), ns),)) for n, ns in enumerate(durations_ns)
    )
    (zone,) = report_of(setup(), *windows).zones
    ordered_s = sorted(ns / 1e9 for ns in durations_ns)
    assert (zone.durations.min_s, zone.durations.max_s) == (ordered_s[0], ordered_s[-1])
    for found_s, share in ((zone.durations.p50_s, 0.5), (zone.durations.p99_s, 0.99)):
        assert found_s == pytest.approx(ordered_s[ceil(share * len(ordered_s)) - 1], rel=0.125)


@pytest.mark.parametrize(
    ("cost_ns", "flags"), [(1000, [False, False]), (2000, [False, True]), (9000, [True, True])]
)
def test_a_zone_bears_the_markers_inside_it(cost_ns, flags):
    paths = ("a",), ("a", "b")
    last = window(
        0,
        1,
        zone_spans=(span(paths[0], 500_000), span(paths[1], 50_000)),
        zone_origins=tuple(ZoneOrigin(path, None, "call") for path in paths),
        marker_costs_ns={"call": cost_ns},
    )
    assert [zone.is_distorted for zone in report_of(setup(), last).zones] == flags


def test_a_span_that_was_taken_back_leaves_its_time_to_the_parent():
    accounts = account(cpu_s=1, zone=("a",)), account(cpu_s=1e-5, zone=("a", "decorator"))
    (zone,) = report_of(setup(), window(0, 2, *accounts, zone_spans=(span(("a",), 10**9),))).zones
    assert zone.self_metrics.cpu_s == zone.metrics.cpu_s == 1.00001
