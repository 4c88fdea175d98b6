"""Weights, idle power, and what a report says of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jtrace.export.json_report import to_dict
from jtrace.export.table import render_table
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Domain, SplitOptions, SplitRules
from jtrace.model.window import EnergyReading, Span

from support.windows import PACKAGE, SECOND, account, report_of, setup, steps, window

DRAM = Domain("package-0/dram", 0, True)


def with_options(*domains, **options):
    return setup(*domains, split=SplitRules(SplitOptions(**options)))


def joules_by_process(report):
    return {process.pid: process.metrics.energy_j for process in report.processes}


def beside_sibling(each, share):
    return each._replace(
        usage=each.usage._replace(beside_sibling_ns=round(share * each.usage.cpu_ns))
    )


def both(package_j, dram_j):
    return EnergyReading(PACKAGE.name, round(package_j * 1e6)), EnergyReading(
        DRAM.name, round(dram_j * 1e6)
    )


def at_loads(*loads_and_watts):
    return [
        window(t, t + 1, account(1, cpus), joules=watts)
        for t, (cpus, watts) in enumerate(loads_and_watts)
    ]


def test_work_beside_a_busy_sibling_weighs_less():
    accounts = account(1, 1), beside_sibling(account(2, 1), 1), beside_sibling(account(3, 1), 0.4)
    report = report_of(with_options(PACKAGE, idle_w=0), window(0, 1, *accounts, joules=24.05))
    assert joules_by_process(report) == pytest.approx({1: 10, 2: 5.75, 3: 8.3})


def test_kinds_of_core_are_weighed():
    rules = SplitRules(SplitOptions(idle_w=0), core_weights={"cpu_core": 1, "cpu_atom": 0.25})
    accounts = account(1, 1, core_type="cpu_core"), account(2, 1, core_type="cpu_atom")
    report = report_of(setup(PACKAGE, split=rules), window(0, 1, *accounts, joules=20))
    assert joules_by_process(report) == {1: 16, 2: 4}


def test_dram_goes_by_cache_misses_and_the_package_by_cycles():
    accounts = (
        account(1, 1, counters=(300, 1, 1, 0, 1, 1)),
        account(2, 1, counters=(100, 1, 1, 7, 1, 1)),
    )
    counted = with_options(PACKAGE, DRAM, idle_w=0)._replace(
        counted_events=("cycles", "cache-misses")
    )
    report = report_of(counted, window(0, 1, *accounts, readings=both(40, 5), background=()))
    assert joules_by_process(report) == {1: 30, 2: 15}
    assert report.energy.split_by == {"package": "cycles", "dram": "cache-misses"}


class TestIdle:
    def test_a_quiet_moment_gives_it_less_that_moments_own_work(self):
        energy = report_of(setup(PACKAGE), *at_loads((0.04, 10.8), (1, 30))).energy
        assert (energy.idle_source, energy.idle_w) == ("quiet", pytest.approx(10))

    def test_two_loads_give_the_intercept_with_honest_bounds(self):
        report = report_of(setup(PACKAGE), *at_loads((1, 30), (2, 50), (2, 50)))
        energy = report.energy
        assert (energy.idle_source, energy.idle_w, energy.idle_range_w) == (
            "extrapolated",
            10,
            (0, 30),
        )
        assert any("extrapolated" in note for note in report.notes)

    @pytest.mark.parametrize(
        "loads",
        [
            [(8, 48), (16, 46)],  # an EPYC 8024P at its cap
            [(3, 70), (3.5, 74), (4, 78)],  # too far from idle to follow the line back
            [(1, 30), (1.01, 31), (0.99, 29)],
        ],
    )
    def test_load_is_never_learnt_as_idle(self, loads):
        energy = report_of(setup(PACKAGE), *at_loads(*loads * 5)).energy
        assert (energy.idle_j, energy.idle_w, energy.idle_source) == (0, None, "unknown")

    def test_a_calibration_is_used_from_the_first_window(self):
        calibrated = setup(PACKAGE, split=SplitRules(idle_w={"package-0": 12}))
        report = report_of(calibrated, *at_loads((1, 30), (1, 10)))
        assert (report.energy.idle_j, report.energy.idle_source, report.notes) == (
            22,
            "calibration",
            (),
        )

    def test_given_watts_are_divided_among_the_domains(self):
        busy = window(0, 1, account(1, 1), readings=both(30, 10))
        energy = report_of(with_options(PACKAGE, DRAM, idle_w=8), busy).energy
        assert (energy.idle_j, energy.target_j, energy.idle_w, energy.idle_source) == (
            8,
            32,
            8,
            "given",
        )

    @pytest.mark.parametrize(
        ("domains", "idle_w", "target_j"), [((PACKAGE,), 10, 22.5), ((), None, 6)]
    )
    def test_sharing_spreads_it_over_the_work(self, domains, idle_w, target_j):
        busy = window(0, 1, account(1, 0.75), others_s=0.25, joules=30)
        energy = report_of(with_options(*domains, idle="share", idle_w=idle_w), busy).energy
        assert (energy.idle_j, energy.target_j, energy.shared_idle_j) == (0, target_j, idle_w or 4)


@given(
    st.sampled_from(["separate", "share"]),
    st.none() | st.floats(0, 100),
    st.lists(
        st.tuples(
            st.floats(0.001, 1),
            st.floats(0, 2),
            st.floats(0, 1),
            st.integers(0, 10**8),
            st.integers(0, 10**7),
        ),
        max_size=12,
    ),
)
def test_the_parts_equal_the_whole_in_every_window(idle, idle_w, trace):
    windows, now_s = [], 0
    for duration_s, cpu_s, share, package_uj, dram_uj in trace:
        readings = EnergyReading(PACKAGE.name, package_uj), EnergyReading(DRAM.name, dram_uj)
        work = beside_sibling(account(1, cpu_s), share)
        windows.append(
            window(now_s, now_s := now_s + duration_s, work, others_s=share, readings=readings)
        )
    for step in steps(with_options(PACKAGE, DRAM, idle=idle, idle_w=idle_w), windows):
        split = step.attribution.measured
        assert min(split) >= 0
        assert split.machine_uj == sum(reading.energy_uj for reading in step.window.readings)
        assert split.target_uj == sum(row.measured_uj for row in step.attribution.rows)


def test_a_phase_below_ten_ticks_is_marked():
    spans = Span(1, "brief", 0, 5_000_000), Span(1, "long", 5_000_000, SECOND)
    report = report_of(setup(PACKAGE), window(0, 1, spans=spans, joules=10))
    assert [phase["energy_below_resolution"] for phase in to_dict(report)["phases"]] == [
        True,
        False,
    ]
    assert "brief *" in render_table(report, "app", 100)
    assert to_dict(report_of(setup(), window(0, 1)))["phases"][0]["energy_below_resolution"] is None


def test_a_counter_that_stands_still_is_that_coarse():
    windows = window(0, 0.1, joules=0), window(0.1, 0.2, joules=3)
    assert report_of(setup(PACKAGE), *windows).energy.resolution_s == 0.1


def test_carbon_follows_the_joules_and_their_basis():
    report = report_of(with_options(carbon_g_per_kwh=360), window(0, 1000, account(1, 1000)))
    result = to_dict(report)
    assert result["total"]["co2e_g"] == result["processes"][0]["co2e_g"] == pytest.approx(0.4)
    assert (result["energy"]["machine_co2e_g"], result["total"]["gpu_co2e_g"]) == (
        pytest.approx(0.8),
        None,
    )
    assert "~400 mg target, of ~800 mg" in render_table(report, "app", 100)
    assert "co2e_g" not in to_dict(report_of(setup(), window(0, 1)))["total"]


class TestCountersThatFail:
    def test_one_that_stops_gets_a_note_and_then_null(self):
        trace = list(steps(setup(PACKAGE), [window(0, 1, joules=20), window(1, 2, joules=0)]))
        whole, last = Rollup(setup(PACKAGE)), Rollup(setup(PACKAGE))
        for step in trace:
            whole.add(step)
        last.add(trace[-1])
        assert "stood still for the last 1.0 s: the joules are too low" in whole.report().notes[0]
        assert last.report().energy.machine_j is last.report().energy.domains[0].joules is None

    def test_dead_dram_is_absent(self):
        report = report_of(setup(PACKAGE, DRAM), window(0, 1, readings=both(20, 0)))
        assert report.energy.domains == (("package-0", 20, True), ("package-0/dram", None, False))
        assert "package-0/dram never moved" in report.notes[0]

    def test_dram_alone_is_no_sensor(self):
        assert report_of(setup(PACKAGE, DRAM), window(0, 1, readings=both(0, 4))).is_estimated

    def test_the_good_one_still_shows(self):
        readings = EnergyReading(PACKAGE.name, 20_000_000), EnergyReading(DRAM.name, None)
        report = report_of(setup(PACKAGE, DRAM), window(0, 1, readings=readings))
        assert "Energy: unknown, but for package-0 20.0 J." in render_table(report, "app", 100)
        assert "package-0/dram could not be read" in report.notes[0]


def test_an_idle_figure_above_all_that_was_drawn_gets_a_note():
    report = report_of(with_options(PACKAGE, idle_w=35), *at_loads((1, 24)))
    assert (report.total.energy_j, report.energy.idle_j) == (0, 24)
    assert "35.0 W, is more than the 24.0 W" in report.notes[0]


def test_the_gpus_carbon_is_shown_too():
    report = report_of(with_options(carbon_g_per_kwh=360), window(0, 1, account(1, 1)))
    report = report._replace(total=report.total._replace(gpu_energy_j=20_000))
    assert "GPUs: 2.00 g more" in render_table(report, "app", 100)
    assert to_dict(report)["total"]["gpu_co2e_g"] == pytest.approx(2)
