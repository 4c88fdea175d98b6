"""A report of a long trace, in which ever new phases and zones come."""

import pytest

from jtrace.model import phase_table, zone_table
from jtrace.model.window import NEVER_NS, Span, SpanGroup

from support.windows import SECOND, account, report_of, setup, window


def test_the_cheapest_phases_merge_and_the_totals_stay(monkeypatch):
    monkeypatch.setattr(phase_table, "MAX_PHASES", 10)
    names = [f"epoch {number}" for number in range(20)]
    spans = (
        *(Span(pid, name, 0, SECOND // 2) for pid, name in enumerate(names)),
        Span(99, "under way", SECOND - 1, NEVER_NS),
    )
    accounts = [account(pid, 0.001 * pid, phase=name, marks=1) for pid, name in enumerate(names)]
    report = report_of(setup(), window(0, 1, *accounts, spans=spans))
    phases = {phase.name: phase for phase in report.phases}
    assert phases.keys() == {"(start)", "under way", "epoch 17", "epoch 18", "epoch 19", "(other)"}
    assert (phases["(other)"].occurrences, phases["(other)"].wall_s) == (17, 1)
    assert sum(phase.metrics.cpu_s for phase in report.phases) == pytest.approx(report.total.cpu_s)
    assert {name for slot in report.timeline for name in slot.wall_ns} == phases.keys()
    assert report.lost["phase_names"] == 17


def test_the_cheapest_zones_merge_below_the_zone_that_held_them(monkeypatch):
    monkeypatch.setattr(zone_table, "MAX_ZONES", 8)
    steps = [("train", f"step {number}") for number in range(10)]
    paths = [("train",), *steps, ("train", "step 0", "inner")]
    accounts = [account(1, 0.01 * (len(path) == 2) * n, zone=path) for n, path in enumerate(paths)]
    groups = tuple(SpanGroup(path, 1, 1, 5, 5, 5) for path in paths)
    report = report_of(setup(), window(0, 1, *accounts, zone_spans=groups))
    zones = {zone.path: zone for zone in report.zones}
    assert zones.keys() == {("train",), ("train", "step 9"), ("train", "(other)")}
    assert zones["train", "(other)"].spans == 9
    assert zones["train",].metrics.cpu_s == pytest.approx(report.total.cpu_s)
