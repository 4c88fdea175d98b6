"""Against the rules of Perfetto's JSON importer, as no registry has its makers' build of it."""

import json
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jtrace.export.perfetto_trace import render
from jtrace.model.meters import Slot
from jtrace.model.window import Span

from support.reports import AWKWARD_NAMES, full_report
from support.windows import PACKAGE, SECOND, report_of, setup, window

SECOND_US = 1_000_000


class Trace:
    def __init__(self, report, subject="it"):
        self.slices, self.counters, threads = defaultdict(list), defaultdict(list), {}
        for event in json.loads(render(report, subject).encode())["traceEvents"]:
            assert all(type(event[key]) is int and event[key] > 0 for key in ("pid", "tid"))
            assert event["name"].isprintable()
            if event["ph"] == "M" and event["name"] == "thread_name":
                threads[event["tid"]] = event["args"]["name"]
            elif event["ph"] == "M":
                assert event["name"] == "process_name"
                self.process = event["args"]["name"]
            elif event["ph"] == "X":
                assert min(event["ts"], event["dur"]) >= 0
                self.slices[threads[event["tid"]]].append(event)
            else:
                assert event["ph"] == "C"
                ((unit, value),) = event["args"].items()
                assert type(value) in (int, float), "the importer drops a null"
                self.counters[f"{event['name']} {unit}"].append((event["ts"] / SECOND_US, value))
        for slices in self.slices.values():
            assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices)), "they overlap"
        for samples in self.counters.values():
            assert all(first[0] < second[0] for first, second in pairwise(samples))

    def spans(self, track):
        found = self.slices.get(track, ())
        return [(s["name"], s["ts"] / SECOND_US, (s["ts"] + s["dur"]) / SECOND_US) for s in found]


def test_phases_are_slices_and_power_and_load_are_counters():
    trace = Trace(full_report())
    assert trace.spans("Trace") == [("it", 0, 10)]
    assert trace.spans("Phases") == [("load", 0, 4), ("train", 4, 10)]
    assert trace.counters == {
        "Load: target CPUs": [(0, 1), (4, 1.5)],
        "CPUs: machine W": [(0, 30), (4, 50)],
        "CPUs: target W": [(0, 20), (4, 40)],
        "CPUs: others W": [(0, 0)],
        "CPUs: idle W": [(0, 10)],
        "Domain: package-0 W": [(0, 28), (4, 48)],
        "Domain: dram W": [(0, 2)],
        "Board: GPU 0 W": [(0, 50), (4, 150)],
        "Meter: wall W": [(0, 200)],
    }


def test_an_estimate_says_so():
    estimated = {name for name in Trace(full_report(domains=())).counters if "estimated" in name}
    parts = ("machine", "target", "others", "idle")
    assert estimated == {f"CPUs: {part} (estimated) W" for part in parts}


def test_unread_time_is_neither_zero_nor_the_last_value():
    windows = (window(s, s + 1, joules=drawn) for s, drawn in enumerate([20, 0, 0]))
    trace = Trace(report_of(setup(PACKAGE), *windows))
    assert trace.counters["CPUs: machine W"] == [(0, 20), (1, -1)]
    assert trace.spans("Gaps in CPUs: machine") == [("not read: shown as -1 W", 1, 3)]


def test_joined_slots_are_not_passed_off_as_phases():
    joined = Slot(SECOND, 3 * SECOND, {"all": 2 * SECOND, "a": SECOND // 2, "b": 3 * SECOND // 2})
    trace = Trace(full_report()._replace(timeline=(Slot(0, SECOND, {"a": SECOND}), joined)))
    assert trace.spans("Phases") == [("a", 0, 1), ("all", 1, 3)]
    (blur,) = trace.slices["Joined phases, in unknown order"]
    assert (blur["ts"], blur["dur"]) == (SECOND_US, 2 * SECOND_US)
    assert blur["args"]["phases"] == [{"name": "b", "wall_s": 1.5}, {"name": "a", "wall_s": 0.5}]


def test_a_meter_and_a_log_of_one_name_get_a_track_each():
    report = full_report()
    (live,) = report.meters
    log = live._replace(meter=live.meter._replace(kind="log"))
    history = tuple(s._replace(watts=s.watts | {"log:wall": 9}) for s in report.history)
    counters = Trace(report._replace(meters=(live, log), history=history)).counters
    assert [v for name, v in counters.items() if "wall" in name] == [[(0, 200)], [(0, 9)]]


@settings(max_examples=50)
@given(st.lists(st.tuples(st.sampled_from("abcd"), *[st.integers(0, SECOND)] * 2), max_size=12))
def test_overlapping_phases_get_their_own_tracks_and_keep_their_wall_time(stays):
    spans = tuple(Span(pid, name, *sorted(edges)) for pid, (name, *edges) in enumerate(stays))
    report = report_of(setup(), window(0, 1, spans=spans))
    walls_s = defaultdict(float)
    for each in (s for track in Trace(report).slices.values() for s in track):
        walls_s[each["cat"], each["name"]] += each["dur"] / SECOND_US
    for phase in report.phases:
        assert walls_s["phase", phase.name] == pytest.approx(phase.wall_s, abs=2e-5)


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)
def test_names_stay_text(name):
    trace, shown = Trace(full_report(name), name), AWKWARD_NAMES[name]
    details = trace.slices["Trace"][0]["args"]
    assert trace.process == trace.spans("Phases")[1][0] == details["host"] == shown
    assert shown in details["notes"]
    assert f"Meter: {shown} W" in trace.counters
