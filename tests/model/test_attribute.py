import pytest
from hypothesis import given
from hypothesis import strategies as st

from jtrace.model.accounts import Usage
from jtrace.model.attribute import State, attribute, share_out
from jtrace.model.settings import Domain
from jtrace.model.window import Background, EnergyReading

from support.windows import PACKAGE, account, report_of, setup, window


@given(st.integers(0, 10**12), st.lists(st.integers(0, 10**12), min_size=1).filter(any))
def test_shares_add_up_and_are_fair(amount, weights):
    shares = share_out(amount, weights)
    assert sum(shares) == amount
    for share, weight in zip(shares, weights, strict=True):
        assert abs(share * sum(weights) - amount * weight) < sum(weights)


def test_energy_above_idle_goes_by_cpu_time():
    report = report_of(
        setup(PACKAGE),
        window(0, 0.1, joules=1, warm_up=True),
        window(0.1, 1.1, account(1, 0.5), account(2, 0.25), others_s=0.25, joules=50),
    )
    assert report.energy[:6] == ("measured", 50, 10, 30, 10, 0)
    assert [process.metrics.energy_j for process in report.processes] == [20, 10]
    assert not report.notes


def test_cycles_outweigh_time_and_are_scaled_when_multiplexed():
    accounts = (
        account(1, 1, counters=(300, 10, 10)),
        account(2, 1, counters=(50, 10, 5)),
        account(3, 1, counters=(0, 10, 0)),  # never counted: the mean rate of the rest
    )
    report = report_of(
        setup(PACKAGE, counted_events=("cycles",)),
        window(0, 1, *accounts, joules=60, background=()),
    )
    assert [process.metrics.energy_j for process in report.processes] == [30, 10, 20]


def test_each_package_pays_for_its_own_work():
    readings = EnergyReading("package-0", 10_000_000), EnergyReading("package-1", 70_000_000)
    busy = window(
        0, 1, account(1, 1, package=0), readings=readings, background=(Background(Usage(10**9), 1),)
    )
    energy = report_of(setup(PACKAGE, Domain("package-1", 1, True)), busy).energy
    assert (energy.target_j, energy.others_j) == (10, 70)


def test_load_is_never_learnt_as_idle():
    report = report_of(
        setup(PACKAGE), *(window(t, t + 1, account(1, 1), joules=40) for t in range(20))
    )
    assert (report.energy.idle_j, report.energy.target_j) == (0, 800)
    assert "Idle power was unknown for 20.0 s" in report.notes[0]


def test_idle_never_exceeds_what_was_measured():
    windows = window(0, 1, joules=10, warm_up=True), window(1, 2, account(1, 1), joules=4)
    assert report_of(setup(PACKAGE), *windows).energy[1:4] == (4, 4, 0)


def test_a_sliver_of_work_is_not_blamed_for_the_whole_package():
    windows = [window(t, t + 1, joules=5, warm_up=True) for t in range(3)]
    energy = report_of(setup(PACKAGE), *windows, window(3, 4, account(1, 0.001), joules=25)).energy
    assert (energy.idle_j, energy.target_j, energy.unattributed_j) == (5, 0.25, 19.75)


def test_work_waits_for_a_sensor_that_is_slower_than_the_windows():
    report = report_of(
        setup(PACKAGE),
        window(0, 0.03, account(1, 0.03, phase="early"), joules=0),
        window(0.03, 0.04, account(1, 0.01, phase="late"), joules=4),
    )
    assert {phase.name: phase.metrics.energy_j for phase in report.phases} == {
        "(start)": 0,
        "early": 3,
        "late": 1,
    }
    assert report.total.cpu_s == 0.04


def test_a_dead_counter_does_not_pile_up_work():
    state = State()
    for second in range(100):
        _, state = attribute(
            setup(PACKAGE), state, window(second, second + 1, account(1, 1), joules=0)
        )
    assert len(state.domains["package-0"].waiting) <= 2


def test_an_estimate_is_linear_in_cpu_time():
    report = report_of(setup(), window(0, 2, account(1, 1.5), others_s=0.5))
    assert report.energy[:6] == ("estimated", 16, 8, 6, 2, 0)
    assert report.energy.range_j == pytest.approx((16 / 3, 48))


def test_unread_time_makes_energy_unknown_unless_it_is_slight():
    unread = window(0, 1, account(1, 1), readings=(EnergyReading("package-0", None),))
    report = report_of(setup(PACKAGE), unread, window(1, 2, account(1, 1), joules=5))
    assert (
        report.energy.machine_j is report.total.energy_j is report.energy.domains[0].joules is None
    )
    report = report_of(setup(PACKAGE), unread, window(1, 200, account(1, 1), joules=5))
    assert (report.energy.machine_j, report.lost["energy_readings"]) == (5, 1)
    assert "leave that time out" in report.notes[0]
