import random

import pytest

from jtrace.model import stack_table
from jtrace.model.flame import flame_tree
from jtrace.model.functions import hot_functions
from jtrace.model.stacks import NOT_SAMPLED, RARE, Frame

from support.stacks import SAMPLING, sample, sampled_report
from support.windows import PACKAGE, account, report_of, setup, window


def assert_adds_up(report):
    for phase in report.phases:
        rows = [row for row in report.stacks if row.phase == phase.name]
        assert sum(row.cpu_s or 0 for row in rows) == pytest.approx(phase.metrics.cpu_s)
        assert sum(row.energy_j or 0 for row in rows) == pytest.approx(phase.metrics.energy_j)


def test_each_process_s_cost_in_a_phase_is_spread_over_its_own_stacks():
    report = sampled_report()
    assert_adds_up(report)
    functions = {function.name: function for function in report.functions}
    own_s = {name: function.self_cpu_s for name, function in functions.items()}
    assert own_s == {
        "parse": 3,
        "solve": 1.5,
        "vfs_read": 1,
        NOT_SAMPLED.name: 0.5,
        "main": 0,
        "read": 0,
    }
    assert functions["solve"].cpu_s == 1.5, "a recursion counts once"
    assert (functions["main"].cpu_s, functions["main"].samples) == (5.5, 55)
    assert functions["parse"].self_events == {"cycles": 30_000, "cache-misses": 70}
    assert [f.name for f in hot_functions(report.stacks, "solve")][:2] == ["solve", "(not sampled)"]


def test_unknown_energy_stays_unknown():
    report = sampled_report(energy="off")
    assert {row.energy_j for row in (*report.stacks, *report.functions)} == {None}


def test_samples_weigh_by_their_periods_and_may_come_late():
    late = sample("a", 9, events=100), sample("b", 1, events=300)
    report = report_of(
        setup(PACKAGE, sampling=SAMPLING),
        window(0, 1, joules=10),
        window(1, 2, account(1, 1), joules=30),
        window(2, 3, joules=10, samples=late),
    )
    assert {row.frames[0].name: (row.cpu_s, row.energy_j) for row in report.stacks} == {
        "a": (0.25, 5),
        "b": (0.75, 15),
    }


def test_memory_is_bounded_and_all_still_adds_up(monkeypatch):
    monkeypatch.setattr(stack_table, "MAX_STACKS", 200)
    monkeypatch.setattr(stack_table, "MAX_OWN_GROUPS", 5)
    monkeypatch.setattr(stack_table, "MAX_MERGED_GROUPS", 3)
    dice, windows = random.Random(0), []
    for pid in range(1, 200):
        name = f"job{pid % 10}"
        stacks = [f"main f{dice.randrange(1000)} leaf{dice.randrange(3)}" for _ in range(10)]
        samples = [sample(stack, pid=pid, process=name) for stack in stacks]
        samples.append(sample("main hot", 90, pid=pid, process=name))
        windows.append(window(pid, pid + 1, account(pid, 1, name=name), samples=tuple(samples)))
    report = report_of(setup(sampling=SAMPLING), *windows)
    assert_adds_up(report)
    assert len(report.stacks) <= 200
    assert sum(row.samples for row in report.stacks) == 199 * 100
    assert report.functions[0].name == "hot"
    assert report.functions[0].self_cpu_s == pytest.approx(0.9 * 199)
    rare = sum(row.samples for row in report.stacks if row.frames[0] == RARE)
    assert report.lost["stack_callers"] == rare > 0
    assert any(RARE.name in note for note in report.notes)


def test_a_flame_tree_merges_from_the_root():
    stacks = sampled_report().stacks
    root = flame_tree(stacks, "cpu")
    assert [(node.frame.name, node.total) for node in root.ordered_children()] == [
        ("app", 5.5),
        ("helper", 0.5),
    ]
    main = flame_tree(stacks, "cpu", "load").children[Frame("app")].children[Frame("main", "app")]
    assert [(n.frame.name, n.total, n.own) for n in main.ordered_children()] == [
        ("parse", 3, 3),
        ("read", 1, 0),
    ]
    misses = flame_tree(stacks, "cache-misses", by_phase=True)
    assert {frame.name: node.total for frame, node in misses.children.items()} == {"load": 70}
