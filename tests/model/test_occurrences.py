import pytest

from jtrace.model import gauges
from jtrace.model.accounts import Usage
from jtrace.model.gauge_shares import MEASURED_UJ
from jtrace.model.occurrences import OccurrenceLog
from jtrace.model.series import Level
from jtrace.model.window import EnergyReading, Gauge, Span

from support.windows import PACKAGE, SECOND, account, report_of, setup, steps, window

OPEN = 1e9


def ns(seconds):
    return round(seconds * SECOND)


def span(phase, begin_s, end_s=OPEN, pid=1):
    return Span(pid, phase, ns(begin_s), ns(end_s))


def marker(phase, at_s, cpu_s=0.0, pid=1):
    return account(pid, cpu_s, phase=phase, occurrence_ns=ns(at_s), marks=1)


def work(phase, at_s, cpu_s, pid=1):
    return account(pid, cpu_s, phase=phase, occurrence_ns=ns(at_s))


def batches(trace_setup, *windows, **options):
    """What each window gives out, and last what the end does. It all adds up to the report."""
    log = OccurrenceLog(trace_setup, **options)
    result = [*(log.add(step) for step in steps(trace_setup, windows)), log.finish()]
    for row in report_of(trace_setup, *windows).phases:
        own = [o.metrics for batch in result for o in batch if o.phase == row.name]
        assert sum(metrics.cpu_s for metrics in own) == pytest.approx(row.metrics.cpu_s)
        if row.metrics.energy_j is not None:
            assert sum(metrics.energy_j for metrics in own) == pytest.approx(row.metrics.energy_j)
    return result


def outline(batch):
    return [(o.phase, o.entries, o.wall_ns / SECOND, o.metrics.cpu_s) for o in batch]


def test_an_occurrence_waits_for_work_that_is_booked_a_window_late():
    spans = (span("a", 1.25, 1.5), span("b", 1.5, 1.75), span("a", 1.75))
    markers = (marker("a", 1.25, 0.125), marker("b", 1.5), marker("a", 1.75, 0.25))
    *given, last = batches(
        setup(),
        window(1, 2, *markers, spans=spans),
        window(2, 3, work("a", 1.25, 0.125, pid=2), spans=spans[2:]),
        window(3, 4, spans=spans[2:]),
    )
    assert list(map(outline, given)) == [
        [],
        [("(start)", 1, 0.25, 0)],
        [("a", 1, 0.25, 0.25), ("b", 1, 0.25, 0)],
    ]
    assert outline(last) == [("a", 1, 2.25, 0.25)]


def test_an_occurrence_waits_for_a_slow_sensor():
    spans = (span("a", 1, 1.1), span("b", 1.1))
    *given, (b,) = batches(
        setup(PACKAGE),
        window(0, 1, joules=0, warm_up=True),
        window(1, 1.1, marker("a", 1, 0.1), spans=spans[:1], joules=0),
        window(1.1, 1.2, marker("b", 1.1, 0.1), spans=spans[1:], joules=0),
        window(1.2, 1.4, work("b", 1.1, 0.2), spans=spans[1:], joules=8),
    )
    assert given[:3] == [[], [], []]
    (a,) = given[3]
    assert (a.basis, a.metrics.energy_j, a.totals[MEASURED_UJ]) == ("measured", 2, 2_000_000)
    assert b.metrics.energy_j == 6


def test_energy_is_unknown_only_where_a_reading_was_lost():
    spans = (span("a", 1, 2), span("b", 2, 3))
    log, trace_setup = OccurrenceLog(setup(PACKAGE)), setup(PACKAGE)
    windows = (
        window(0, 1, joules=0, warm_up=True),
        window(1, 2, marker("a", 1, 1), spans=spans[:1], joules=5),
        window(
            2, 3, marker("b", 2, 1), spans=spans[1:], readings=(EnergyReading("package-0", None),)
        ),
    )
    a, b = [o for step in steps(trace_setup, windows) for o in log.add(step)] + log.finish()
    assert (a.metrics.energy_j, b.metrics.energy_j) == (5, None)


def test_a_long_phase_of_one_process_holds_up_no_other():
    long, brief = span("long", 1, pid=1), span("brief", 1.25, 1.5, pid=2)
    _, second, last = batches(
        setup(),
        window(1, 2, marker("long", 1), marker("brief", 1.25, pid=2), spans=(long, brief)),
        window(2, 3, spans=(long,)),
    )
    assert [(o.phase, o.pid) for o in second + last] == [("brief", 2), ("long", 1)]


@pytest.mark.parametrize("hold_initial", [False, True])
def test_work_that_stayed_behind_in_the_initial_phase_is_not_lost(hold_initial):
    child = span("a", 1.5, pid=2)
    result = batches(
        setup(),
        window(1, 2, account(1, 0.25), marker("a", 1.5, pid=2), spans=(child,)),
        window(2, 3, spans=(child,)),
        window(3, 4, account(1, 0.25), spans=(child,)),
        window(4, 5, spans=(child,)),
        window(5, 6, account(1, 0.25), spans=(child,)),
        hold_initial=hold_initial,
    )
    initial = [row[1:] for batch in result for row in outline(batch) if row[0] == "(start)"]
    assert initial == ([(1, 0.5, 0.75)] if hold_initial else [(1, 0.5, 0.25), (0, 0, 0.5)])


@pytest.mark.parametrize("marked_s", [0, 0.5])
def test_a_phase_from_before_the_trace_is_the_first(marked_s):
    earlier = (span("earlier", 0.5),)
    *_, last = batches(
        setup(),
        window(1, 2, spans=earlier),
        window(2, 3, work("earlier", marked_s, 0.5), spans=earlier),
    )
    assert outline(last) == [("earlier", 1, 2, 0.5)]
    assert last[0].start_ns == 0


def test_merged_occurrences_come_as_one_with_their_count_and_share():
    readings = tuple(Gauge(gauges.CGROUP_CPU_NS, ns(t), 800 * t) for t in (1, 2))
    a = account(1, 0.25, phase="a", marks=3000, merged_wall_ns=ns(0.25))
    b = account(1, 0.5, phase="b", marks=3000, merged_wall_ns=ns(0.75))
    _, last = batches(setup(), window(1, 2, a, b, gauges=readings))
    assert outline(last) == [("a", 3000, 0.25, 0.25), ("b", 3000, 0.75, 0.5)]
    assert [o.totals[gauges.CGROUP_CPU_NS] for o in last] == [200, 600]


def test_levels_stay_in_their_phase_and_totals_wait_for_a_late_reading():
    spans = (span("a", 1, 1.4), span("brief", 1.4, 1.6), span("c", 1.6))
    markers = (marker("a", 1), marker("brief", 1.4), marker("c", 1.6))
    early = (
        Gauge(gauges.CGROUP_READ_BYTES, ns(1), 0),
        *(Gauge(gauges.RSS, ns(t), value) for t, value in ((1.1, 10), (1.3, 30), (1.7, 90))),
    )
    _, second, (a, brief), (c,) = batches(
        setup(),
        window(1, 2, *markers, spans=spans, gauges=early),
        window(2, 2.5, spans=spans[2:]),
        window(2.5, 3, spans=spans[2:], gauges=(Gauge(gauges.CGROUP_READ_BYTES, ns(2), 100),)),
    )
    assert second == []
    assert (a.levels, a.nearby_levels) == ({gauges.RSS: Level(10, 30, 20)}, {})
    assert (brief.levels, brief.nearby_levels) == ({}, {gauges.RSS: Level(60, 60, 60)})
    assert [o.totals.get(gauges.CGROUP_READ_BYTES) for o in (a, brief, c)] == [40, 20, None]


@pytest.mark.parametrize(("ticks", "split"), [((3, 1), (750, 250)), ((0, 0), (1000, 0))])
def test_cpu_time_divides_as_the_ticks_do(ticks, split):
    usage = Usage(1000, ticked_user_ns=ticks[0], ticked_system_ns=ticks[1])
    _, (only,) = batches(setup(), window(1, 2, account()._replace(usage=usage)))
    assert (only.user_ns, only.system_ns) == split
