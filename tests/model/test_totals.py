"""The totals that `serve` exports, from made-up windows and through the text format."""

import gc
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.openmetrics.parser import (
    text_string_to_metric_families as parse_open_metrics,
)

from jtrace.export.prometheus_text import OpenMetricsText, PrometheusText
from jtrace.model.gpu_slice import GpuSlice
from jtrace.model.gpus import Gpu
from jtrace.model.meters import Meter, MeterReading, MeterReadings
from jtrace.model.settings import Domain, SplitOptions, SplitRules
from jtrace.model.step import Attributor
from jtrace.model.totals.energy_log import EnergyLog
from jtrace.model.totals.limits import Limits
from jtrace.model.totals.metrics import OF_CGROUPS, OF_PHASES
from jtrace.model.totals.series_table import MAX_LABELS_CHARACTERS, MAX_ROWS_PER_CGROUP
from jtrace.model.totals.totals import Totals
from jtrace.model.window import CgroupName, EnergyReading, Traffic

from support.serving import Series
from support.windows import PACKAGE, SECOND, account, setup, window

IDLE_10_W = SplitRules(SplitOptions(idle_w=10))
GPU = Gpu("GPU-1", 0, "Some GPU", "nvml", "counter")


class Machine:
    def __init__(self, *domains, limits=None, split=IDLE_10_W, **changes):
        trace_setup = setup(*domains, split=split, **changes)
        self.existing, self.now_s = set(), 0
        self._text = PrometheusText()
        self._attributor = Attributor(trace_setup._replace(gpus=()))
        self.totals = Totals(trace_setup, limits or Limits(), 0, self.existing.__contains__)

    def run(self, *accounts, seconds=1, slices=(), **rest):
        for _ in range(seconds):
            step = self._attributor.step(window(self.now_s, self.now_s + 1, *accounts, **rest))
            self.totals.add(step._replace(attribution=step.attribution._replace(gpu_slices=slices)))
            self.now_s += 1
        return self

    def scrape(self):
        return Series(self._text.render(self.totals.snapshot()))

    def cpu_by(self, label="cgroup", metric="cpu_seconds_total"):
        return {own[label]: round(value, 5) for own, value in self.scrape().matching(metric)}


def test_work_idle_and_domains_are_apart_and_add_up():
    machine = Machine(PACKAGE, Domain("package-0/core", 0, False))
    readings = EnergyReading("package-0", 40_000_000), EnergyReading("package-0/core", 25_000_000)
    work = account(1, 0.5, cgroup="/a", phase="load"), account(2, 1, cgroup="/a/b")
    series = machine.run(*work, seconds=2, readings=readings).scrape()
    assert series.sum("energy_joules_total", cgroup="/a", basis="measured") == 20
    assert series.sum("energy_joules_total", cgroup="/a/b") == 40
    assert series.sum("phase_energy_joules_total", cgroup="/a", phase="load") == 20
    assert series.labels("phase_cpu_seconds_total", "phase") == {"load", "(other)"}
    assert series.sum("machine_energy_joules_total", part="idle") == 20
    assert (
        series.sum("machine_energy_joules_total") == series.sum("domain_energy_joules_total") == 80
    )
    assert series.sum("overlapping_energy_joules_total") == 50
    assert series.sum("energy_covered_seconds_total") == series.sum("sampled_seconds_total") == 2


_WORK = st.tuples(st.sampled_from("abcde"), st.sampled_from(["x", "y"]), st.integers(0, 900))
_WINDOWS = st.lists(st.tuples(st.lists(_WORK, max_size=5), st.sampled_from([0, 5, 50])), max_size=8)


@given(_WINDOWS)
@settings(max_examples=30)
def test_counters_grow_and_cgroups_and_phases_add_up_to_the_machine(windows):
    machine = Machine(PACKAGE, limits=Limits(cgroups=3, phases=2)).run(joules=10)
    earlier = machine.scrape()
    for work, joules in windows:
        accounts = (account(1, ms / 1000, cgroup=f"/{c}", phase=phase) for c, phase, ms in work)
        series = machine.run(*accounts, joules=joules).scrape()
        series.assert_follows(earlier)
        earlier, cpu_s = series, series.sum("machine_cpu_seconds_total")
        work_j = series.sum("machine_energy_joules_total", part="work")
        for prefix in ("", "phase_"):
            assert series.sum(f"{prefix}cpu_seconds_total") == pytest.approx(cpu_s, abs=1e-5)
            assert series.sum(f"{prefix}energy_joules_total") == pytest.approx(work_j, abs=1e-5)
        assert len(series.matching("cpu_seconds_total")) <= 3 + 1


def test_work_whose_owner_is_unseen_is_the_machines_and_no_cgroups():
    series = Machine(PACKAGE).run(account(1, 1), others_s=3, joules=50).scrape()
    assert (series.sum("cpu_seconds_total"), series.sum("machine_cpu_seconds_total")) == (1, 4)
    assert series.sum("machine_energy_joules_total", part="unattributed") == 30


def test_past_the_cap_the_costliest_get_the_room():
    work = [account(n, n / 10, cgroup=f"/{n}") for n in (1, 4, 2, 3)]
    machine = Machine(limits=Limits(cgroups=2)).run(*work)
    assert machine.cpu_by() == {"/4": 0.4, "/3": 0.3, "(other)": 0.3}
    assert machine.scrape().sum("lost_total", kind="cgroup_rows") == 2


def many(cgroup, count, pid=1, cpu_s=0.001, **more):
    """Accounts in that many phases, or cgroups where the path has a place for a number."""
    return [
        account(pid, cpu_s, cgroup=cgroup.format(n), phase=f"{pid}-{n}", **more)
        for n in range(count)
    ]


def test_a_program_cannot_take_the_phases_of_another_in_its_cgroup():
    machine = Machine().run(*many("/a", 500, name="job"))
    machine.run(*many("/a", 500, name="job"), *many("/a", 30, 2, 0.0001, name="shop"))
    phases = machine.run(*many("/a", 500, name="job")).cpu_by("phase", "phase_cpu_seconds_total")
    assert {phases[f"2-{n}"] for n in range(30)} == {0.0001}
    assert len(phases) == MAX_ROWS_PER_CGROUP + 1


def test_a_user_cannot_take_the_room_of_others_nor_displace_them():
    machine, flood = Machine(limits=Limits(cgroups=40, phases=40)), "/user.slice/user-7.slice/{}"
    services = [
        account(2, 0.0001, cgroup=f"/system.slice/{n}.service", phase="work") for n in range(30)
    ]
    names = {each.cgroup: CgroupName("", each.cgroup.rpartition("/")[2]) for each in services}
    machine.run(*many(flood, 200))
    machine.run(*many(flood, 200), *services, cgroup_names=names, seconds=3)
    for metric in ("cpu_seconds_total", "phase_cpu_seconds_total"):
        used = machine.cpu_by("cgroup", metric)
        assert {used[path] for path in names} == {0.0003}
        assert len(used) == 40 + 1


def test_rows_whose_cgroups_or_processes_are_gone_make_way_at_once():
    machine = Machine(limits=Limits(cgroups=5, phases=5))
    for n in range(5):
        ended = account(n + 1, 1, cgroup=f"/{n}", phase="old", exited=True)
        machine.run(ended, removed_cgroups=(f"/{n}",))
    machine.run(account(9, 0.5, cgroup="/new", phase="new"))
    assert machine.cpu_by().keys() == {"/1", "/2", "/3", "/4", "/new", "(other)"}
    assert machine.cpu_by("phase", "phase_cpu_seconds_total")["new"] == 0.5


@given(
    st.lists(
        st.tuples(st.lists(st.tuples(*[st.integers(1, 3)] * 3), max_size=6), st.booleans()),
        max_size=12,
    )
)
@settings(max_examples=60)
def test_a_scraper_sees_all_work_once_however_rows_are_displaced(windows):
    machine = Machine(limits=Limits(cgroups=3, phases=3))
    seen, was_read = {}, False
    for work, is_read in [*windows, ([], True)]:
        accounts = [
            account(pid, 1, cgroup=f"/{tenant}/{own}", phase=str(pid), exited=pid == 1)
            for tenant, own, pid in work
        ]
        totals = machine.run(*accounts, removed_cgroups=("/1/1", "/2/1")).totals
        snapshot, was_read = totals.snapshot(was_last_read=was_read), is_read
        for column in snapshot.columns if is_read else ():
            if column.metric in (OF_CGROUPS.cpu, OF_PHASES.cpu):
                series = zip(column.rows, column.born_ns, strict=True)
                seen.update(zip(series, column.amounts, strict=True))
    assert sum(seen.values()) == 2 * SECOND * sum(len(work) for work, _ in windows)


def test_counters_carry_their_start_time_in_both_formats():
    machine = Machine(unix_offset_ns=1000 * SECOND).run(account(1, 1, cgroup="/a"), seconds=5)
    machine.totals.unix_offset_ns += 50 * SECOND
    machine.run(account(1, 1, cgroup='/"b"\r%'))
    starts = {"(other)": 1000, "/a": 1000, '/"b"\r%': 1055}
    assert machine.cpu_by(metric="energy_joules_created") == starts
    assert machine.scrape().sum("sampled_seconds_created") == 1000
    text = OpenMetricsText().render(machine.totals.snapshot()).decode()
    samples = [each for family in parse_open_metrics(text) for each in family.samples]
    values = {(each.name, frozenset(each.labels.items())): each.value for each in samples}
    assert values == machine.scrape().values


def test_the_log_tells_how_long_idle_was_unknown_and_a_counter_silent():
    trace_setup = setup(PACKAGE, split=SplitRules())
    log, attributor, said = EnergyLog(trace_setup), Attributor(trace_setup), {}
    for second in range(230):
        work = [account(1, 2)] if second < 201 else []
        joules = 0 if 210 <= second < 217 else 10 + 20 * len(work)
        step = attributor.step(window(second, second + 1, *work, joules=joules), ends_interval=True)
        said.update(dict.fromkeys(log.add(step), second))
    assert list(said.values()) == [0, 201, 212, 217]
    assert re.findall(r"[\d.]+ s\b", " ".join(said)) == ["201.0 s", "7.0 s"]


def test_one_cgroup_cannot_take_all_the_room_for_phases_and_labels_are_bounded():
    late = (
        account(2, 1, cgroup="/b", phase="mine"),
        account(3, 1, cgroup="/" * MAX_LABELS_CHARACTERS),
    )
    machine = Machine().run(*many("/a", MAX_ROWS_PER_CGROUP + 7)).run(*late)
    phases = machine.cpu_by("phase", "phase_cpu_seconds_total")
    assert (phases["(other)"], phases["mine"]) == (0.007, 1)
    assert machine.cpu_by()["(other)"] == 1


def test_a_removed_cgroup_ends_after_the_lifetime_and_one_that_sleeps_does_not():
    machine = Machine(limits=Limits(lifetime_s=5))
    machine.existing.add("/sleeps")
    machine.run(
        account(1, 1, cgroup="/sleeps", phase="a"), account(2, 2, cgroup="/gone", phase="b")
    )
    assert machine.run(seconds=4).cpu_by()["/gone"] == 2
    assert machine.run().cpu_by() == {"/sleeps": 1, "(other)": 0}
    assert machine.cpu_by("phase", "phase_cpu_seconds_total") == {"a": 1, "(other)": 0}
    machine.run(seconds=20).run(account(1, 1, cgroup="/sleeps"))
    assert machine.cpu_by()["/sleeps"] == 2
    assert machine.scrape().sum("machine_cpu_seconds_total") == 4


def test_a_sleeper_makes_way_when_room_is_short():
    machine = Machine(limits=Limits(cgroups=1, lifetime_s=5))
    machine.existing.add("/sleeps")
    machine.run(account(1, 1, cgroup="/sleeps")).run(account(2, 1, cgroup="/busy"), seconds=8)
    assert machine.cpu_by() == {"/busy": 3, "(other)": 5}


def test_a_better_name_starts_a_series_and_the_old_one_ends():
    machine, work = Machine(limits=Limits(lifetime_s=5)), account(1, 1, cgroup="/pod")
    machine.existing.add("/pod")
    machine.run(work, cgroup_names={"/pod": CgroupName("", "k8s:*")})
    named = {"/pod": CgroupName("", "k8s:web")}
    assert machine.run(work, cgroup_names=named).cpu_by("workload") == {
        "k8s:*": 1,
        "k8s:web": 1,
        "(other)": 0,
    }
    machine.run(work, cgroup_names=named, seconds=5)
    assert machine.cpu_by("workload") == {"k8s:web": 6, "(other)": 0}


def test_a_slow_sensor_pays_a_cgroup_that_no_longer_runs_under_its_name():
    machine = Machine(PACKAGE).run(joules=10)
    machine.run(account(1, 1, cgroup="/a"), joules=0, cgroup_names={"/a": CgroupName("", "web")})
    series = machine.run(joules=50).scrape()
    assert series.sum("energy_joules_total", workload="web") == 30
    assert series.sum("energy_covered_seconds_total") == 3


@pytest.mark.parametrize(
    ("domains", "energy", "bases"),
    [
        ((), "auto", {"estimated"}),
        ((PACKAGE,), "auto", {"estimated"}),
        ((PACKAGE,), "measured", set()),
        ((), "off", set()),
    ],
)
def test_without_a_sensor_that_moves_energy_is_estimated_or_absent(domains, energy, bases):
    machine = Machine(*domains, energy=energy)
    series = machine.run(account(1, 1), seconds=4, joules=0 if domains else None).scrape()
    joules = [dict(labels) for name, labels in series.values if "joules" in name]
    assert {labels["basis"] for labels in joules} == bases
    assert series.sum("energy_joules_total") == (16 if bases else None)


@pytest.mark.parametrize("reading", [0, None])
def test_a_sensor_that_falls_silent_has_no_series_until_it_is_back(reading):
    machine = Machine(PACKAGE).run(account(1, 1), joules=30)
    series = machine.run(account(1, 1), seconds=3, readings=(EnergyReading("package-0", reading),))
    assert not [name for name, _ in series.scrape().values if "energy" in name]
    series = machine.run(account(1, 1), joules=30).scrape()
    assert series.sum("energy_joules_total") == 40
    assert series.sum("cpu_seconds_total") == 5


def test_idle_that_is_unknown_has_no_series_and_says_so():
    series = Machine(PACKAGE, split=SplitRules()).run(account(1, 1), seconds=3, joules=30).scrape()
    assert series.labels("machine_energy_joules_total", "part") == {"work", "unattributed"}
    assert series.sum("idle_power_watts") is None
    assert series.sum("idle_unknown_seconds_total") == 3


def test_counts_are_scaled_and_an_event_that_never_ran_has_no_series():
    machine = Machine(counted_events=("shared", "starved"))
    series = machine.run(account(1, 1, counters=(100, 10, 5, 0, 10, 0))).scrape()
    assert series.sum("perf_events_total", event="shared") == 200
    assert series.sum("perf_event_coverage_ratio", event="shared") == 0.5
    assert series.labels("perf_events_total", "event") == {"shared"}


def test_a_gpu_has_series_for_its_users_alone_and_while_it_answers():
    charges = ((account(1, cgroup="/train", phase="epoch"), 150_000_000),)
    piece = GpuSlice(GPU.uuid, 0, SECOND, {}, False, 200_000_000, 50_000_000, charges)
    machine = Machine(gpus=(GPU,)).run(account(2, 1, cgroup="/web"), slices=(piece,))
    series = machine.scrape()
    assert series.labels("gpu_energy_joules_total", "cgroup") == {"/train"}
    assert series.sum("phase_gpu_energy_joules_total", phase="epoch", gpu="0") == 150
    assert series.sum("gpu_board_energy_joules_total") == 200
    assert not [name for name, _ in machine.run(seconds=11).scrape().values if "gpu" in name]


def test_only_cgroups_with_traffic_of_their_own_have_network_series():
    traffic = Traffic("/pod", 1500, 60), Traffic("/silent", 0, 0)
    series = Machine().run(account(1, 1, cgroup="/host"), traffic=traffic, seconds=2).scrape()
    assert series.labels("network_bytes_total", "cgroup") == {"/pod"}
    assert series.sum("network_bytes_total", direction="receive") == 3000
    assert series.sum("network_bytes_total", direction="transmit") == 120


def test_a_meter_is_integrated_while_it_answers():
    machine, plug = Machine(), Meter("wall", "http", "", 1.0)
    for second in range(4):
        readings = tuple(MeterReading(s * SECOND, 120_000_000) for s in (second, second + 1))
        machine.run(meters=(MeterReadings(plug, readings),))
    assert machine.scrape().sum("meter_energy_joules_total", meter="wall") == 480
    assert machine.run(seconds=13).scrape().sum("meter_energy_joules_total") is None


@pytest.mark.parametrize("text", ['a"} 1\njtrace_forged 2', "back\\slash\\n", "naïve 日本 \x1b[2J"])
def test_names_stay_text(text):
    work, names = account(1, 1, cgroup=text, phase=text), {text: CgroupName("", text)}
    series = Machine().run(work, cgroup_names=names).scrape()
    assert series.sum("phase_cpu_seconds_total", cgroup=text, workload=text, phase=text) == 1


def test_names_keep_their_own_values_as_others_come_and_go():
    names = ["/100%", "/%s %r", "/%%", "/two\nlines"]
    machine = Machine(limits=Limits(lifetime_s=2))
    for name in names:
        machine.run(account(1, 0.25, cgroup=name), account(2, 1, cgroup="/%d")).scrape()
    assert machine.cpu_by() == {"/%d": 4, "/%%": 0.25, "/two\nlines": 0.25, "(other)": 0}


def test_memory_stays_flat_while_processes_phases_and_cgroups_come_and_go():
    machine = Machine(PACKAGE, limits=Limits(lifetime_s=10))

    def bytes_after(seconds):
        for _ in range(seconds):
            ids = range(5 * machine.now_s, 5 * machine.now_s + 5)
            work = [account(n, 0.1, cgroup=f"/{n:09}", phase=f"{n:09}") for n in ids]
            machine.run(
                *work, joules=30, cgroup_names={a.cgroup: CgroupName("", "w") for a in work}
            )
        machine.scrape()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        bytes_after(30)  # from the second scrape on, the one before it is kept too
        early, late = bytes_after(30), bytes_after(200)
    finally:
        tracemalloc.stop()
    assert late - early < 20_000  # the names of those that it saw since take 100 kB
