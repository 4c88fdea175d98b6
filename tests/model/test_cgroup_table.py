import pytest

from jtrace.export import csv_report, markdown_report
from jtrace.export.table import render_table
from jtrace.model import cgroup_table
from jtrace.model.job.tables import Tables
from jtrace.model.window import Traffic

from support.views import ScriptedFeed, view
from support.windows import account, report_of, setup, steps, window


def job(number, cpu_s=0.001):
    """A window with a job's work, and one in which its pod has gone."""
    pod, t = f"/pods/{number}", 2 * number
    work = account(number + 1, cpu_s, cgroup=f"{pod}/job")
    yield window(t, t + 1, work, traffic=(Traffic(pod, 1, 10),))
    yield window(t + 1, t + 2, removed_cgroups=(f"{pod}/job", pod))


def test_the_cheapest_removed_cgroups_merge_below_what_is_left(monkeypatch):
    monkeypatch.setattr(cgroup_table, "MAX_REMOVED_CGROUPS", 5)
    monkeypatch.setattr(cgroup_table, "MAX_CGROUPS", 20)
    restarted = (
        window(0, 0, account(999, 0.0001, cgroup="/service"), removed_cgroups=("/service",)),
        window(0, 0, new_cgroups=("/service",)),
    )
    jobs = (each for n in range(200) for each in job(n, 1 if n == 7 else 0.001))
    report = report_of(setup(), *restarted, *jobs)
    rows = {row.path: row for row in report.cgroups}
    assert {"/service", "/pods/7/job", "/pods/(removed)"} <= rows.keys()
    assert (len(rows), report.lost.get("cgroups")) == (7, None)
    assert rows["/pods/(removed)"].metrics.cpu_s == pytest.approx(0.195)
    assert rows["/pods/(removed)"][-2:] == (200, 2000)


CONTAINERS = window(
    0,
    2,
    account(99, 1, cgroup="/host"),
    *(account(n + 1, 0.5 / (n + 1), cgroup=f"/pods/c{n}") for n in range(13)),
    traffic=tuple(Traffic(f"/pods/c{n}", 1024, 2048) for n in range(13)),
)


def last_words(text, first_word, count):
    lines = [line.replace("|", " ").split() for line in text.splitlines() if first_word in line]
    return " ".join(lines[-1][-count:])


@pytest.mark.parametrize(
    "render", [lambda r: render_table(r, "x", 200), lambda r: markdown_report.render(r, "x")]
)
def test_tables_show_network_bytes_and_sum_those_that_are_known(render):
    text = render(report_of(setup(energy="off"), CONTAINERS))
    assert last_words(text, "/host", 2) == "- -"
    assert last_words(text, "/pods/c0", 4) == "1.00 KiB 2.00 KiB"
    assert last_words(text, "(4 more)", 4) == "4.00 KiB 8.00 KiB"
    assert last_words(text, "total", 4) == "13.0 KiB 26.0 KiB"


def test_csv_has_network_bytes():
    assert "net_rx_bytes,net_tx_bytes" in csv_report.render(report_of(setup(), CONTAINERS), "x")


def test_top_shows_network_rates_with_those_below():
    async def scenario(viewer):
        await viewer.play(steps(setup(target_kind="all"), [CONTAINERS]))
        await viewer.press("2")
        assert viewer.line("CGROUP").endswith("NET IN/s NET OUT/s")
        assert viewer.line("pods").endswith("6.50 KiB 13.0 KiB")
        assert viewer.line("host").endswith("- -")

    view(ScriptedFeed(setup(target_kind="all")), scenario, (160, 40))


def test_a_job_never_adds_up_two_views_of_a_namespace():
    tables, alone = Tables(), window(0, 2, traffic=(Traffic("/alone", 1, 2),))
    for report in report_of(setup(), CONTAINERS), report_of(setup(), CONTAINERS, alone):
        tables.add(report)
    rows = tables.filled(report).cgroups
    assert {row.path: row[-2:] for row in rows if row.net_rx_bytes} == {"/alone": (1, 2)}


def test_one_user_cannot_fill_the_table(monkeypatch):
    monkeypatch.setattr(cgroup_table, "MAX_CGROUPS", 100)
    flood = (account(n + 1, 1, cgroup=f"/user.slice/user-7.slice/{n}") for n in range(300))
    late = account(999, 0.1, cgroup="/user.slice/user-8.slice/app")
    report = report_of(setup(), window(0, 1, *flood), window(1, 2, late))
    assert {late.cgroup, "(other)"} <= {row.path for row in report.cgroups}
