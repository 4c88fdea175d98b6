import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jtrace.errors import JtraceError
from jtrace.model.accounts import Usage
from jtrace.model.window import Background
from jtrace.sensors.powercap import Powercap
from jtrace.sensors.wrapping import WrappingCounter

from support.rapl import REAL_RANGE_UJ, Zone
from support.windows import SECOND, account, report_of, setup, steps, window

work = st.tuples(st.floats(0, 1), st.sampled_from([0, 1]))
intervals = st.tuples(
    st.floats(0.01, 1),
    st.lists(st.just(0) | st.integers(0, 99_999_999), min_size=3, max_size=3),
    st.lists(work, max_size=5),
    st.lists(work, max_size=2),
)


@settings(max_examples=60)
@given(st.integers(0, 99_999_999), st.lists(intervals, min_size=1, max_size=15))
def test_joules_are_exact_and_add_up_in_every_window(start_uj, trace):
    with tempfile.TemporaryDirectory() as folder:
        names = {"intel-rapl:0": "package-0", "intel-rapl:0:0": "dram", "intel-rapl:1": "package-1"}
        zones = [
            Zone(Path(folder), *zone, start_uj, range_uj=100_000_000) for zone in names.items()
        ]
        sensor, now_s, windows = Powercap(folder), 0, []
        sensor.read(0)
        for duration_s, drawn_uj, ours, theirs in trace:
            for zone, energy_uj in zip(zones, drawn_uj, strict=True):
                zone.add(energy_uj)
            accounts = (
                account(pid, cpu_s, package=package) for pid, (cpu_s, package) in enumerate(ours)
            )
            others = tuple(
                Background(Usage(round(cpu_s * SECOND)), package) for cpu_s, package in theirs
            )
            readings = sensor.read(round((now_s + duration_s) * SECOND))
            windows.append(
                window(now_s, now_s + duration_s, *accounts, readings=readings, background=others)
            )
            now_s += duration_s

    for (_, drawn_uj, _, _), step in zip(
        trace, steps(setup(*sensor.domains), windows), strict=True
    ):
        idle, target, others, unattributed = step.attribution.measured
        assert idle + target + others + unattributed == sum(drawn_uj)
        assert min(idle, target, others, unattributed) >= 0
        assert sum(row.measured_uj for row in step.attribution.rows) == target
    total_uj = sum(sum(drawn_uj) for _, drawn_uj, _, _ in trace)
    if total_uj > sum(dram_uj for _, (_, dram_uj, _), _, _ in trace):  # DRAM alone is no sensor
        assert report_of(setup(*sensor.domains), *windows).energy.machine_j == total_uj / 1e6


def deltas(*readings, range_uj=REAL_RANGE_UJ):
    counter = WrappingCounter("package-0", range_uj)
    return [counter.advance(value, round(time_s * SECOND))[1:] for time_s, value in readings][1:]


def test_a_wrap_uses_the_zones_own_range():
    assert deltas((0, 262_143_000_000), (1, 500_000)) == [(828_850, False)]


def test_a_jump_back_is_a_reset_and_counting_goes_on_from_there():
    assert deltas((0, 5_000_000_000), (1, 100), (2, 700)) == [(None, True), (600, False)]
    assert deltas((0, 900), (1, 100), range_uj=None) == [(None, True)]


def test_a_gap_that_could_hide_a_wrap_is_unknown():
    assert deltas((0, 0), (60, 18_000_000_000), (1860, 33_713_342_300)) == [
        (18_000_000_000, False),
        (None, False),
    ]


def test_a_failed_read_is_made_up_by_the_next_unless_they_go_on():
    assert deltas((0, 0), (0.1, None), (0.2, 50)) == [(0, False), (50, False)]
    assert [d[0] for d in deltas((0, 0), (2, None), (3, None), (4, 70), (5, 80))] == [
        None,
        None,
        None,
        10,
    ]


def counted(sysfs):
    return {domain.name: domain.counted for domain in Powercap(str(sysfs)).domains}


def test_overlapping_zones_are_shown_and_not_counted(tmp_path):
    for zone in {
        "intel-rapl:0": "psys",
        "intel-rapl:1": "package-0",
        "intel-rapl:1:0": "core",
        "intel-rapl:1:1": "uncore",
        "intel-rapl-mmio:0": "package-0",
        "intel-rapl-mmio:0:0": "dram",
    }.items():
        Zone(tmp_path, *zone)
    assert counted(tmp_path) == {
        "psys": False,
        "package-0": True,
        "package-0/core": False,
        "package-0/uncore": False,
        "package-0/dram": True,
    }


@pytest.mark.parametrize(("second_uj", "is_counted"), [(5000, False), (7000, True)])
def test_dies_that_mirror_one_counter_count_once(tmp_path, second_uj, is_counted):
    Zone(tmp_path, "intel-rapl:0", "package-0-die-0", 5000)
    Zone(tmp_path, "intel-rapl:1", "package-0-die-1", second_uj)
    assert counted(tmp_path) == {"package-0-die-0": True, "package-0-die-1": is_counted}


def test_one_unreadable_package_spoils_the_total(tmp_path):
    Zone(tmp_path, "intel-rapl:0", "package-0")
    Zone(tmp_path, "intel-rapl:1", "package-1").set("")
    with pytest.raises(JtraceError, match="gives no number"):
        counted(tmp_path)


def test_dangling_links_name_the_remedy_for_containers(tmp_path):
    (tmp_path / "class/powercap").mkdir(parents=True)
    (tmp_path / "class/powercap/intel-rapl:0").symlink_to("../../devices/masked")
    with pytest.raises(JtraceError, match="--sysfs /host/sys"):
        counted(tmp_path)
