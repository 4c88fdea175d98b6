from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from jtrace.model.series import Level, Series


def totals(*readings):
    series = Series()
    for time_ns, value in readings:
        series.add_total(time_ns, value)
    return series


@given(st.lists(st.integers(0, 300), max_size=10))
def test_the_parts_of_a_total_add_up_exactly(cuts):
    series = totals((0, 2**60), (70, 2**60 + 11), (300, 2**60 + 1000))
    assert sum(series.growth(*part) for part in pairwise(sorted([0, *cuts, 300]))) == 1000


def test_growth_is_unknown_outside_the_readings_and_across_a_reset():
    series = totals((10, 100), (20, 200), (30, 5), (40, 25))
    assert [series.growth(12, 17), series.growth(30, 35)] == [50, 10]
    assert [series.growth(5, 15), series.growth(15, 25), series.growth(35, 45)] == [None] * 3


def test_a_level_is_weighed_by_time_and_uses_no_reading_from_outside():
    series = Series()
    for time_ns, value in ((0, 999), (10, 0), (11, 100), (12, 100), (110, 999)):
        series.add(time_ns, value)
    assert series.level(10, 110) == Level(0, 100, 99.5)
    assert series.level(20, 30) is None


def test_forgetting_and_halving_keep_what_is_needed():
    series = totals(*((10 * n, n * n) for n in range(10)))
    series.forget_before(25)
    assert series.times_ns[0] == 20
    series.halve()
    assert series.times_ns == [20, 40, 60, 80, 90]
    assert series.growth(20, 90) == 77
