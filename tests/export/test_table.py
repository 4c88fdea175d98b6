import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from jtrace.export import units
from jtrace.export.json_report import render_json
from jtrace.export.table import render_table

from support.windows import account, report_of, setup, window


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (units.seconds(0.00042), "0.42 ms"),
        (units.seconds(0.9996), "1.000 s"),
        (units.seconds(86400), "86,400 s"),
        (units.joules(0.9996, estimated=True), "~1.00 J"),
        (units.joules(12345, estimated=False), "12.3 kJ"),
        (units.joules(None, estimated=True), "-"),
        (units.watts(5, 0, estimated=False), "-"),
        (units.size(512), "512 B"),
        (units.size(3 << 29), "1.50 GiB"),
        (units.count(99_999), "99,999"),
        (units.count(1_234_567, estimated=True), "~1.23M"),
    ],
)
def test_units(text, expected):
    assert text == expected


def test_rows_past_the_limit_are_summed_in_one():
    accounts = (account(pid, pid, name=f"job{pid}") for pid in range(1, 31))
    lines = render_table(report_of(setup(), window(0, 99, *accounts)), "jobs", 100).splitlines()
    rows = {line[:10].strip(): line for line in lines}
    assert "job21" in rows
    assert "job20" not in rows
    assert "210.0 s" in rows["(20 more)"]
    assert "465.0 s" in rows["total"]


@given(st.text(max_size=127), st.sampled_from([60, 80, 200]))
def test_any_name_stays_text_and_tables_fit_the_terminal(name, columns):
    events = ("cycles", "instructions", "cache-misses", "branch-misses")
    accounts = [
        account(1, 1, name=name, phase=name, cgroup=f"/{name}", counters=(10**9, 1, 1) * 4),
        account(2, 1),
    ]
    report = report_of(setup(counted_events=events, energy="off"), window(0, 1, *accounts))
    lines = render_table(report, name, columns).split("\n")
    assert all(line.isprintable() and cell_len(line) <= columns for line in lines)
    assert any("branch-misses" in line for line in lines)
    assert json.loads(render_json(report))["processes"][0]["name"] == name
