"""The known values are SciPy 1.17's."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jtrace.model.compare import inference
from jtrace.model.compare.inference import independent_mean, serial_mean, welch_difference
from jtrace.model.compare.student import both_tails, critical_t

A = [10.1, 9.8, 10.4, 10.0, 9.7, 10.3]
B = [10.9, 10.2, 11.8, 10.6, 9.9, 11.3]


@pytest.mark.parametrize(
    ("t", "freedom", "chance"),
    [
        (0.5, 1, 0.7048327647),
        (2, 2, 0.1835034191),
        (1, 3.7, 0.3781413998),
        (-2.5, 9, 0.03386182768),
        (8, 18, 2.450720532e-07),
        (30, 4, 7.352856098e-06),
        (3, 1998, 0.002733177252),
    ],
)
def test_the_tails_and_their_inverse(t, freedom, chance):
    assert both_tails(t, freedom) == pytest.approx(chance, rel=1e-8)
    assert critical_t(freedom, chance) == pytest.approx(abs(t), rel=1e-7)


def test_known_tests_and_intervals():
    assert independent_mean(A).interval == pytest.approx((9.7626002137, 10.3373997863))
    welch = welch_difference(independent_mean(A), independent_mean(B))
    assert welch.p_value == pytest.approx(0.05152451215)
    assert inference.paired_difference(A, B, 0).p_value == pytest.approx(0.008844553649)


@given(st.lists(st.tuples(*[st.integers(50, 200)] * 2), min_size=3, max_size=12))
def test_the_interval_of_the_ratio_agrees_with_the_test(pairs):
    a, b = zip(*pairs, strict=True)
    welch = welch_difference(independent_mean(a, 1), independent_mean(b, 1))
    for p_value, interval in (welch, inference.paired_difference(a, b, 1)):
        if interval and abs(p_value - 0.05) > 0.005:
            assert interval[0] <= sum(b) / sum(a) <= interval[1]
            assert (interval[0] <= 1 <= interval[1]) == (p_value > 0.05)


def test_one_step_between_steady_counts_is_no_change():
    assert welch_difference(*(independent_mean([n] * 5, 1) for n in (7, 8))).p_value > 0.1
    assert welch_difference(*(independent_mean([n] * 5, 1) for n in (7, 70))).p_value < 1e-9


def test_a_slow_swing_is_not_taken_for_a_change():
    noise = random.Random(0)

    def swinging():
        values = [noise.gauss(0, 1)]
        while len(values) < 20:
            values.append(0.8 * values[-1] + noise.gauss(0, 0.6))
        return [100 + value for value in values]

    pairs = [(swinging(), swinging()) for _ in range(200)]

    def alarms(mean):
        return sum(welch_difference(mean(a), mean(b)).p_value < 0.05 for a, b in pairs)

    assert alarms(independent_mean) > 80
    assert alarms(serial_mean) <= 14


def test_holm_passes_the_weight_of_a_clear_case_on():
    assert inference.weighted_holm([0.03, 0.03], [1, 1], 0.05) == [False, False]
    assert inference.weighted_holm([0.02, 0.04], [1, 1], 0.05) == [True, True]
    assert inference.weighted_holm([0.04, 0.06], [9, 1], 0.05) == [True, False]


def test_outliers_and_trends_must_be_both_clear_and_large():
    assert inference.outliers([*A, 14]) == [6]
    assert inference.outliers([10, 10, 10, 10, 10.5]) == inference.outliers(B) == []
    assert inference.trend([90, 95, 100, 105, 110]) == pytest.approx(0.2)
    assert inference.trend([100, 100.1, 100.2, 100.3, 100.4]) is None
    assert inference.trend(B) is inference.trend([3] * 9) is None
