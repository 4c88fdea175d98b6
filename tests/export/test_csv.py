import csv
import io
import re

import pytest

from jtrace.export.csv_report import render

from support.reports import AWKWARD_NAMES, full_report
from support.windows import report_of, setup


def rows_of(report, subject="it"):
    text = render(report, subject).encode().decode()
    headings, *rows = csv.reader(io.StringIO(text), strict=True)
    assert len(set(headings)) == len(headings)
    assert text.count("\n") == len(rows) + 1
    return [dict(zip(headings, row, strict=True)) for row in rows]


def column(rows, scope, key):
    return [row[key] for row in rows if row["scope"] == scope]


def test_each_scope_adds_up():
    report = full_report()
    rows = rows_of(report)
    for scope in ("total", "phase", "process", "cgroup"):
        for key in ("cpu_s", "energy_j", "gpu_energy_j"):
            whole = getattr(report.total, key)
            assert sum(map(float, column(rows, scope, key))) == pytest.approx(whole), (scope, key)
    for scope in ("machine", "energy", "domain"):
        assert sum(map(float, column(rows, scope, "energy_j"))) == pytest.approx(420), scope
    assert "step/backward/reduce" in column(rows, "zone", "path")
    assert column(rows, "process", "pid") == ["7", "8"]
    assert column(rows, "gpu", "board_j") == ["1100.0"]
    assert column(rows, "meter_phase", "joules") == ["800.0", "1200.0"]
    assert column(rows, "lost", "count") == ["10"]
    assert column(rows, "note", "name") == list(report.notes)


@pytest.mark.parametrize(
    ("changes", "basis"), [({}, "measured"), ({"domains": ()}, "estimated")], ids=str
)
def test_every_figure_of_energy_has_its_basis(changes, basis):
    rows = rows_of(full_report(**changes))
    assert {row["energy_basis"] for row in rows if row["energy_j"]} == {basis}


@pytest.mark.parametrize("energy", ["off", "measured"])
def test_unknown_is_empty(energy):
    rows = rows_of(full_report(domains=(), energy=energy))
    assert {row["energy_j"] for row in rows} == {""}
    assert set(column(rows, "zone", "gpu_energy_j")) == {""}


def test_an_empty_report_has_the_same_first_columns():
    assert list(rows_of(report_of(setup()))[0])[:11] == list(rows_of(full_report())[0])[:11]


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=ascii)
def test_names_stay_text(name):
    rows = rows_of(full_report(name), name)
    for scope in ("total", "phase", "zone", "process", "cgroup", "gpu", "meter", "note"):
        unguarded = [re.sub("(^|;)'", r"\1", cell) for cell in column(rows, scope, "name")]
        assert AWKWARD_NAMES[name] in unguarded, scope
    for cell in (*rows[0], *(cell for row in rows for cell in row.values())):
        assert cell.isprintable()
        assert not any(part.lstrip().startswith(tuple("=+-@")) for part in cell.split(";")), cell
