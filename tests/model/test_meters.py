import pytest
from hypothesis import given
from hypothesis import strategies as st

from jtrace.model.meters import MeterReading, Slot
from jtrace.model.series import Level
from jtrace.model.timeline import MAX_CELLS, Timeline
from jtrace.model.window import Gauge, Span

from support.meters import watts
from support.windows import SECOND, account, report_of, setup, window


def span(phase, begin_s, end_s, process=1):
    return Span(process, phase, round(begin_s * SECOND), round(end_s * SECOND))


def totals(*points):
    (news,) = watts(kind="hwmon")
    readings = tuple(MeterReading(s * SECOND, total_uj=j * 10**6) for s, j in points)
    return (news._replace(readings=readings),)


def meter_of(*windows):
    (row,) = report_of(setup(), *windows).meters
    return row


def test_a_late_reading_is_shared_among_the_phases_that_it_followed():
    row = meter_of(
        window(0, 1, spans=(span("a", 0, 1),), meters=watts((0, 10))),
        window(1, 2, spans=(span("b", 1, 2),), meters=watts((0, 10))),
        window(2, 3, spans=(span("c", 2, 3),), meters=watts((0, 10), (2, 30), (3, 30))),
    )
    assert {name: drawn.joules for name, drawn in row.phases.items()} == {"a": 15, "b": 25, "c": 30}
    assert row.total[:3] == (70, pytest.approx(70 / 3), 1)


def test_meters_leave_the_cpus_energy_alone():
    with_meter = report_of(setup(), window(0, 1, account(cpu_s=1), meters=watts((0, 500))))
    assert with_meter.meters[0].total.joules == 500
    assert with_meter.energy == report_of(setup(), window(0, 1, account(cpu_s=1))).energy


def test_a_silence_costs_the_total_and_its_own_phase_only():
    points = [(0, 10), (1, 10), (2, 10), (8, 20), (9, 20), (10, 20)]
    spans = (span("before", 0, 2), span("silent", 2, 8), span("after", 8, 10))
    report = report_of(setup(), window(0, 10, spans=spans, meters=watts(*points)))
    (row,) = report.meters
    assert row.total[:3] == (None, 15, 0.4)
    assert [drawn.joules for drawn in row.phases.values()] == [20, None, 40]
    assert any("no figures for 60.00% of the time" in note for note in report.notes)


@pytest.mark.parametrize(
    ("points", "coverage"),
    [
        ([], 0),
        ([(0, 5), (1, 5)], 0.1),
        ([(9, 5), (10, 5)], 0.1),
        ([(s, None if s == 5 else 5) for s in range(11)], 0.8),
        ([(s, 5) for s in range(1, 10)], 1),
    ],
)
def test_a_reading_speaks_only_for_the_time_near_it(points, coverage):
    total = meter_of(window(0, 10, meters=watts(*points))).total
    assert (total.coverage, total.joules) == (coverage, 50 if coverage == 1 else None)


def test_a_counter_bridges_a_gap_but_not_a_reset():
    row = meter_of(window(0, 10, meters=totals((0, 100), (1, 110), (10, 200))))
    assert (row.total.joules, row.meter.resolution_s) == (100, 8.2)
    row = meter_of(window(0, 3, meters=totals((0, 100), (1, 110), (2, 3), (3, 13))))
    assert row.total[:3] == (None, 10, 0.6667)


def test_a_report_that_begins_in_mid_trace_needs_no_reading_of_its_own():
    assert meter_of(window(5.2, 5.7, meters=watts((4, 10), (5, 40)))).total.joules == 20
    assert meter_of(window(5.2, 5.7, meters=totals((4, 10), (5, 40)))).total.joules == 15


def test_brief_stays_are_below_resolution_however_many_there_are():
    spans = [span("ab"[s % 2], s, s + 1) for s in range(40)]
    spans += [span("long", 40, 51, process) for process in range(8)]
    marks = [account(phase=name, marks=n) for name, n in {"a": 20, "b": 20, "long": 8}.items()]
    meters = watts(*((s, 10) for s in range(52)))
    row = meter_of(window(0, 51, *marks, spans=tuple(spans), meters=meters))
    marked = {name: drawn.below_resolution for name, drawn in row.phases.items()}
    assert marked == {"a": True, "b": True, "long": False}
    assert row.phases["long"].joules == 110


def test_a_battery_that_never_discharged_is_left_out_but_a_hung_one_is_not():
    assert not report_of(setup(), window(0, 1, meters=watts((0, None), kind="battery"))).meters
    assert meter_of(window(0, 1, meters=watts(kind="battery"))).total.joules is None


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 30)), min_size=1, max_size=12),
    st.lists(st.integers(1, 400), min_size=40, max_size=40),
    st.integers(0, 2),
)
def test_phases_add_up_to_the_total_however_late_the_readings(stays, powers, delay_s):
    points, windows, now = list(enumerate(powers)), [], 0
    for phase, tenths in stays:
        begin_s, end_s, now = now / 10, (now + tenths) / 10, now + tenths
        come = [point for point in points if point[0] <= end_s - delay_s]
        stay = (span(phase, begin_s, end_s),)
        windows.append(window(begin_s, end_s, spans=stay, meters=watts(*come)))
    windows[-1] = windows[-1]._replace(meters=watts(*points))
    row = meter_of(*windows)
    assert sum(drawn.joules for drawn in row.phases.values()) == pytest.approx(row.total.joules)
    whole = meter_of(window(0, now / 10, meters=watts(*points)))
    assert row.total.joules == pytest.approx(whole.total.joules)


def test_the_timeline_agrees_with_the_phases_where_they_overlap_or_merge():
    report = report_of(
        setup(),
        window(10, 14, spans=(span("a", 11, 13), span("b", 12, 99, process=2))),
        window(14, 15, spans=(span("b", 12, 15, process=2),)),
        window(15, 16, account(phase="fast", merged_wall_ns=SECOND // 4)),
    )
    assert [(s.begin_ns / SECOND, *s.wall_ns) for s in report.timeline] == [
        (0, "(start)"),
        (1, "a"),
        (2, "a", "b"),
        (3, "b"),
        (5, "fast", "(start)"),
    ]
    for phase in report.phases:
        assert sum(s.wall_ns.get(phase.name, 0) for s in report.timeline) == phase.wall_s * SECOND


def test_a_full_timeline_blurs_brief_phases_and_keeps_long_ones():
    timeline = Timeline()
    timeline.extend([Slot(-100 * SECOND, 0, {"long": 100 * SECOND})])
    for index in range(20_000):
        timeline.extend([Slot(index * 10**6, (index + 1) * 10**6, {"ab"[index % 2]: 10**6})])
    slots = timeline.slots()
    assert 100 < sum(len(slot.wall_ns) for slot in slots) <= MAX_CELLS
    assert slots[0] == Slot(-100 * SECOND, 0, {"long": 100 * SECOND})
    assert sum(slot.wall_ns.get("a", 0) for slot in slots) == 10 * SECOND


def test_temperatures_are_weighed_by_time():
    report = report_of(
        setup(),
        window(0, 3, conditions=(Gauge("celsius:cpu", 0, 40),)),
        window(3, 4, conditions=(Gauge("celsius:cpu", 3, 80),)),
        window(4, 9),
    )
    assert (report.temperatures_c, report.cpu_frequency_hz) == ({"cpu": Level(40, 80, 50)}, None)
