"""Zones from C."""

import signal
from pathlib import Path

import pytest

from support.backends import on_both_backends
from support.running import (
    attached,
    by_path,
    has_note,
    jtrace,
    losses,
    near,
    release,
    script,
    started,
    trace,
    zone_figures,
)

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.fixture
def act(zoned_actor):
    return lambda text, *options, **values: trace(
        *script(zoned_actor, text, **values), options=options
    )


@pytest.mark.usefixtures("busy_neighbours")
class TestKnownCpuTime:
    @on_both_backends
    @pytest.mark.noisy
    def test_nested(self, act):
        report = act(
            "zone a [ burn 0.05 repeat 10 [ zone b [ burn 0.01 begin c burn 0.02 end ] ] ] "
            "burn 0.04 zone b [ burn 0.03 ]"
        )
        assert zone_figures(report, "count") == {"a": 1, "a/b": 10, "a/b/c": 10, "b": 1}
        expected = {"a": near(0.35), "a/b": near(0.3), "a/b/c": near(0.2), "b": near(0.03)}
        assert zone_figures(report, "cpu_s") == expected
        expected |= {"a": near(0.05), "a/b": near(0.1)}
        assert zone_figures(report, "self_cpu_s") == expected
        assert not losses(report)

    @pytest.mark.parametrize(
        "text",
        [
            "zone f [ burn 0.003 " * 100 + "] " * 100,
            "repeat 100 [ begin f burn 0.003 ] repeat 100 [ end ]",
            "repeat 50 [ begin f burn 0.003 ] "
            + "zone f [ burn 0.003 " * 50
            + "] " * 50
            + "end " * 50,
        ],
        ids=["scoped", "paired", "mixed"],
    )
    @pytest.mark.noisy
    def test_recursion_counts_the_outermost_span_once(self, act, text):
        report = act(text + " burn 0.02")
        (zone,) = report["zones"]
        assert (zone["path"], zone["count"], zone["recursions"]) == (["f"], 1, 99)
        assert zone["cpu_s"] == pytest.approx(0.3, rel=0.03)
        assert zone["wall_s"] < report["wall_s"]
        assert not losses(report)

    @pytest.mark.parametrize(("begin", "end"), [("zone {} [ ", "] "), ("begin {} ", "end ")])
    def test_mutual_recursion(self, act, begin, end):
        lap = f"{begin.format('a')} {begin.format('b')} burn 0.003 "
        report = act(f"{lap * 100} {end * 199} burn 0.02 {end} burn 0.02")
        assert zone_figures(report, "cpu_s") == pytest.approx({"a": 0.32, "a/b": 0.3}, rel=0.03)
        assert zone_figures(report, "count") == {"a": 1, "a/b": 1}
        assert zone_figures(report, "recursions") == {"a": 99, "a/b": 99}
        assert not losses(report)

    @on_both_backends
    @pytest.mark.noisy
    def test_four_threads(self, act):
        threads = "".join(
            f"thread [ zone all [ zone t{n} [ burn 0.0{n + 4} ] ] ] " for n in range(4)
        )
        report = act(f"zone main [ {threads} join ]")
        assert zone_figures(report, "cpu_s") == {
            "main": near(0),
            "all": near(0.22),
            **{f"all/t{n}": near((n + 4) / 100) for n in range(4)},
        }


@on_both_backends
def test_wall_time_durations_bytes_and_site(act):
    report = act(
        "zone outer [ sleep 0.1 repeat 98 [ bytes io 1000 [ sleep 0.002 ] ] "
        "repeat 2 [ bytes io 500 [ sleep 0.2 ] ] ]"
    )
    outer, io = report["zones"]
    assert outer["self_wall_s"] == pytest.approx(outer["wall_s"] - io["wall_s"])
    assert outer["self_wall_s"] >= 0.1 > outer["cpu_s"]
    assert 0.002 <= io["min_s"] <= io["p50_s"] < 0.2 <= io["p99_s"] <= io["max_s"]
    assert io["mean_s"] == pytest.approx(io["wall_s"] / 100)
    assert (io["bytes"], io["bytes_per_s"]) == (99_000, pytest.approx(99_000 / io["wall_s"]))
    assert outer["bytes"] is outer["bytes_per_s"] is None
    source, line = io["site"].rsplit(":", 1)
    assert "JTRACE_ZONE_BYTES" in Path(source).read_text().splitlines()[int(line) - 1]


def test_counters_and_energy_are_inclusive_and_self(act):
    outer, inner = act("zone a [ touch 4 zone b [ touch 8 ] ]", "-e", "page-faults")["zones"]
    faults = [
        row["page-faults"] for row in (outer["counters"], outer["self_counters"], inner["counters"])
    ]
    assert faults == pytest.approx([3072, 1024, 2048], abs=8)
    assert outer["energy_j"] == pytest.approx(outer["self_energy_j"] + inner["energy_j"])
    assert inner["energy_j"] > 0


@on_both_backends
@pytest.mark.noisy
def test_a_zone_spans_phases(act):
    report = act("zone z [ phase one burn 0.02 phase two burn 0.03 ]")
    assert zone_figures(report, "cpu_s") == {"z": near(0.05)}
    assert [phase["cpu_s"] for phase in report["phases"][1:]] == [near(0.02), near(0.03)]


@pytest.mark.slow
def test_a_million_entries_lose_none_and_are_flagged(act):
    report = act("repeat 1000000 [ begin brief end ] zone long [ burn 0.05 ]")
    brief, long = by_path(report)["brief"], by_path(report)["long"]
    assert (brief["count"], brief["distorted"], long["distorted"]) == (1_000_000, True, False)
    assert not losses(report)
    # The loop is nearly all markers, so it is an independent measure of their cost.
    assert 1 / 3 < brief["overhead_s"] / report["total"]["cpu_s"] < 3
    assert brief["overhead_s"] == pytest.approx(2e6 * report["marker_cost_s"])
    assert has_note(report, "markers cost over 5%")


@on_both_backends
def test_no_zones_leaves_the_phases(act):
    report = act("zone z [ phase one ]", "--no-zones")
    assert (report["zones"], report["phases"][-1]["name"]) == ([], "one")


@pytest.mark.noisy
def test_a_foreign_emitter_makes_zones(build):
    report = trace(build("foreign_zones"))
    assert zone_figures(report, "cpu_s") == {"outer": near(0.05), "outer/inner": near(0.03)}
    assert set(zone_figures(report, "site").values()) == {None}


class TestLimits:
    @pytest.mark.parametrize(("begin", "end"), [("zone {} [ ", "] "), ("begin {} ", "end ")])
    @on_both_backends
    @pytest.mark.noisy
    def test_depth(self, act, begin, end):
        opening = "".join(begin.format(f"z{n}") for n in range(80))
        report = act(f"{opening} burn 0.03 {end * 79} burn 0.02 {end} burn 0.01")
        *named, other = report["zones"]
        assert [len(zone["path"]) for zone in named] == list(range(1, 65))
        assert (other["path"][64:], other["count"], other["cpu_s"]) == (["(other)"], 1, near(0.03))
        assert named[0]["self_cpu_s"] == near(0.02)
        assert losses(report) == {"zone_depth": 16}

    @on_both_backends
    def test_names(self, act):
        report = act("zone top [ numbered-zones 5000 zone late [ zone later [ burn 0.03 ] ] ]")
        other = by_path(report)["top/(other)"]
        assert len(report["zones"]) == 4096 + 1
        assert other["count"] == 5000 - 4095 + 1
        assert losses(report) == {"zone_names": other["count"] + 1}
        assert other["cpu_s"] >= 0.03

    def test_a_long_name_is_cut_between_characters(self, act):
        report = act(f"zone {'é' * 100} [ ] zone {'x' * 127} [ ]")
        assert set(by_path(report)) == {"é" * 63, "x" * 127}
        assert has_note(report, "cut to 127 bytes")

    def test_names_stay_text(self, zoned_actor):
        table = jtrace("run", "--", zoned_actor, "begin", "\x1b[31m\n", "end").stderr
        assert "\\x1b[31m\\n" in table


class TestMisuse:
    @on_both_backends
    @pytest.mark.noisy
    def test_an_unbalanced_end(self, act):
        report = act("end zone a [ end end burn 0.03 ] end begin b burn 0.02 end")
        assert zone_figures(report, "cpu_s") == {"a": near(0.03), "b": near(0.02)}
        assert losses(report) == {"zone_ends": 4}

    @pytest.mark.noisy
    def test_a_zone_left_open_ends_with_its_scope_or_its_thread(self, act):
        report = act(
            "zone a [ begin left burn 0.02 ] thread [ begin b burn 0.03 ] join burn 0.04 begin c"
        )
        assert zone_figures(report, "cpu_s") == {
            "a": near(0.02),
            "a/left": near(0.02),
            "b": near(0.03),
            "c": near(0),
        }
        assert zone_figures(report, "unfinished") == {"a": 0, "a/left": 1, "b": 1, "c": 1}
        assert by_path(report)["b"]["min_s"] is None
        assert 0.03 <= by_path(report)["b"]["wall_s"] < report["wall_s"] - 0.06
        assert losses(report) == {"open_zones": 3}

    @on_both_backends
    @pytest.mark.noisy
    def test_a_jump_out_of_a_scope(self, act):
        report = act(
            "zone a [ repeat 2 [ try [ zone left [ burn 0.01 jump ] ] ] ] zone b [ burn 0.03 ]"
        )
        assert zone_figures(report, "cpu_s") == {
            "a": near(0.02),
            "a/left": near(0.02),
            "b": near(0.03),
        }
        assert losses(report) == {"open_zones": 2}

    @pytest.mark.noisy
    def test_a_null_name(self, act):
        report = act("begin a null-begin burn 0.02 end burn 0.03 end")
        assert zone_figures(report, "self_cpu_s") == {"a": near(0.03), "a/(other)": near(0.02)}
        assert losses(report) == {"zone_names": 1}

    @on_both_backends
    @pytest.mark.noisy
    def test_a_child_starts_outside_its_parents_zones(self, act):
        report = act("begin a fork [ burn 0.03 end zone own [ burn 0.02 ] ] join burn 0.01 end")
        assert zone_figures(report, "cpu_s") == {"a": near(0.01), "own": near(0.02)}
        assert zone_figures(report, "count") == {"a": 1, "own": 1}
        assert not losses(report)

    @pytest.mark.noisy
    def test_exec_ends_every_zone(self, act, zoned_actor):
        report = act(
            "begin a burn 0.02 exec {actor} burn 0.03 begin b burn 0.01 end", actor=zoned_actor
        )
        assert zone_figures(report, "cpu_s") == {"a": near(0.02), "b": near(0.01)}
        assert losses(report) == {"open_zones": 1}


@pytest.mark.noisy
def test_attach_in_the_middle_of_zones(zoned_actor):
    text = "begin old zone older [ say in await ] end begin new burn 0.03 sleep 0.2 say done await"
    with started(*script(zoned_actor, text)) as target:
        target.stdout.readline()
        with attached("--pid", target.pid) as tracer:
            release(target)
            target.stdout.readline()
            report = tracer.report(signal.SIGINT)
    (zone,) = report["zones"]
    assert (zone["path"], zone["cpu_s"], zone["unfinished"]) == (["new"], near(0.03), 1)
    assert 0.23 <= zone["wall_s"] <= report["wall_s"]
    assert losses(report) == {"open_zones": 1}
    assert has_note(report, "open when the trace began")
