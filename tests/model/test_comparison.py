import random
import shutil

import pytest

from jtrace.model.compare.comparison import compare
from jtrace.model.compare.gate import Limit
from jtrace.model.compare.repeats import Run, repeats_of, summaries
from jtrace.model.compare.rows import Pair
from jtrace.model.compare.samples import TOTAL, Key, sample_of, side_of
from jtrace.workflows.turns import commands_of, order_of_round

from support.repeats import busy_run, has_words, plain_run, repeated
from support.windows import HOST, PACKAGE, account, setup

STEADY = [1.0, 1.01, 0.99, 1.02, 0.98]


def side(reports):
    return side_of(reports[0], "it", [sample_of(report) for report in reports])


def runs(scale=1, *accounts, **options):
    return side([plain_run(scale * cpu_s, *accounts, **options) for cpu_s in STEADY])


def rows(comparison):
    return {(row.key.name, row.metric): row for row in comparison.rows}


def test_a_change_in_one_phase_is_found_there_and_nowhere_else():
    noise = random.Random(1)
    a = side([busy_run(noise) for _ in range(10)])
    b = side([busy_run(noise, phase_scales={"load": 1.5}) for _ in range(10)])
    marked = {row.key for row in compare(Pair(a, b)).rows if row.is_significant}
    assert Key("phase", ("load",)) in marked
    assert {key.path[0] for key in marked} == {"load"}


def test_rows_of_one_name_add_up_and_one_that_a_run_lacks_cost_nothing_there():
    kids = [account(pid, 0.25, name="kid", peak_rss_bytes=pid << 20) for pid in (2, 3)]
    a = side([plain_run(1, *kids), plain_run(1), plain_run(1, account(2, 1, name="old"))])
    found = rows(compare(Pair(a, runs(1, *kids))))
    assert found["kid", "cpu_s"][2:5] == pytest.approx((0.5 / 3, 0.5, 3))
    assert found["kid", "peak_rss_bytes"][2:5] == (3 << 20, 3 << 20, 1)
    assert found["old", "cpu_s"][3:] == (None, None, None, None, None, "a")


def test_zones_match_by_path_and_not_by_its_spelling():
    a, b = (runs(1, account(2, 1, zone=zone)) for zone in (("x/y",), ("x", "y")))
    zones = {
        row.key.path: row.only_in for row in compare(Pair(a, b)).rows if row.key.scope == "zone"
    }
    assert zones == {("x/y",): "a", ("x",): "b", ("x", "y"): "b"}


def test_many_rounds_in_turns_see_through_a_drift_that_both_share():
    a, b = (side([plain_run(scale * (1 + n / 20)) for n in range(20)]) for scale in (1, 1.03))
    assert not rows(compare(Pair(a, b)))["total", "cpu_s"].is_significant
    assert rows(compare(Pair(a, b, took_turns=True)))["total", "cpu_s"].is_significant


def test_neither_command_goes_first_more_often():
    firsts = [order_of_round(number)[0] for number in range(16)]
    assert all(sum(firsts[:rounds]) == rounds // 2 for rounds in range(2, 17, 2))
    assert sum(number for number, first in enumerate(firsts) if first) == sum(range(16)) / 2


def test_a_shell_runs_both_commands_or_neither():
    assert commands_of(["./a 'x; y'", "env b"], shutil.which) == [["./a", "x; y"], ["env", "b"]]
    for line in ("a | b", "X=1 ./a", "exit 3", './a "$HOME"', "./a 'open", "./a *.c"):
        assert commands_of(["./a", line], shutil.which) == [
            ["/bin/sh", "-c", each] for each in ("./a", line)
        ]


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ({}, {"cpu_model": "Other"}, "machines differ: processor Some CPU against Other"),
        ({"governor": "powersave"}, {"governor": "performance"}, "governors differ"),
        ({"power_source": "mains"}, {"power_source": "battery"}, "on mains and B on battery"),
    ],
)
def test_different_conditions_are_warned_of(ours, theirs, words):
    a, b = (runs()._replace(host=HOST._replace(**facts)) for facts in (ours, theirs))
    assert has_words(compare(Pair(a, b, took_turns=True)).warnings, words)
    assert not compare(Pair(a, runs(), took_turns=True)).warnings


def test_drift_is_warned_of_unless_the_runs_were_interleaved():
    def starting(*starts_s):
        return side([plain_run(1, start_s=start_s) for start_s in starts_s])

    assert has_words(compare(Pair(starting(0, 1, 2), starting(3, 4, 5))).warnings, "drift")
    assert not compare(Pair(starting(0, 3, 4), starting(1, 2, 5))).warnings


def test_estimated_energy_only_echoes_cpu_time_and_is_never_set_against_measured():
    comparison = compare(Pair(runs(), runs(1.2)))
    assert has_words(comparison.notes, "nothing beyond cpu_s")
    assert rows(comparison)["total", "energy_j"].is_significant
    mixed = compare(Pair(runs(), runs(joules=30, trace_setup=setup(PACKAGE))))
    assert rows(mixed)["total", "energy_j"][3:8] == (30, None, None, None, None)
    assert has_words(mixed.warnings, "A's is estimated by line, and B's is measured")


@pytest.mark.parametrize(
    ("b", "metric", "outcome", "words"),
    [
        (runs(1.2), "cpu_s", "regression", "+20.0%"),
        (runs(1.04), "cpu_s", "pass", "+4.0%, which is significant"),
        (runs(0.5), "cpu_s", "pass", "-50.0%"),
        (side([plain_run(s) for s in (0.7, 1.2, 1.7)]), "cpu_s", "pass", "more runs would tell"),
        (side([plain_run(2), plain_run(2)]), "cpu_s", "unknown", "too few runs: B has 2 runs"),
        (runs(trace_setup=setup(energy="off")), "energy_j", "unknown", "null in B"),
        (runs(), "cycles", "unknown", "null in A and B"),
        (runs(joules=9, trace_setup=setup(PACKAGE)), "energy_j", "unknown", "bases differ"),
        (runs(0.1)._replace(exit_code=1), "cpu_s", "unknown", "B failed"),
    ],
)
def test_the_gate(b, metric, outcome, words):
    (verdict,) = compare(Pair(runs(), b), [Limit(metric, 0.05)]).verdicts
    assert verdict.outcome == outcome
    assert words in verdict.reason


def test_repeats_show_the_median_run_and_sum_up_all():
    repeats = repeated([plain_run(cpu_s) for cpu_s in (1.02, 0.98, 1.0)])
    assert repeats.report.total.cpu_s == 1
    assert repeats.report.notes[0] == "The report is of run 3 of 3, the median by wall time."
    found = {(each.key, each.metric): each for each in summaries(repeats.samples)}
    cpu = found[TOTAL, "cpu_s"]
    assert (cpu.mean, cpu.stdev, cpu.low, cpu.high) == pytest.approx((1, 0.02, 0.98, 1.02))
    assert cpu.interval == pytest.approx((0.950317, 1.049683))
    assert (TOTAL, "gpu_energy_j") not in found
    assert all(each.interval is each.stdev is None for each in summaries(repeats.samples[:1]))


@pytest.mark.parametrize(
    ("times_s", "others_s", "words"),
    [
        ([1.3, *STEADY], 0, "Fill the caches first, with --warmup"),
        ([*STEADY, 1.3], 0, "run 6 (1.3 s)"),
        ([1, 1.02, 1.05, 1.07, 1.1], 0, "wall time rose by 10%"),
        ([1, 1.4, 0.7, 1.2], 0, "spreads by 28%"),
        (STEADY, 2, "kept 2.0 of its 4 CPUs busy"),
    ],
)
def test_repeats_warn_of_noise(times_s, others_s, words):
    noisy = [Run(plain_run(time_s), others_s) for time_s in times_s]
    assert has_words(repeats_of(noisy, len(noisy)).report.notes, words)
    assert len(repeated([plain_run(time_s) for time_s in STEADY]).report.notes) == 2
