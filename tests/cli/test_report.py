import json
import os
from itertools import cycle

import pytest

from jtrace.errors import JtraceError
from jtrace.export.formats import FORMATS
from jtrace.export.json_reader import read_report
from jtrace.export.json_report import render_json, to_dict
from jtrace.export.table import render_table
from jtrace.model.gpus import Gpu, GpuRow, PhaseGpu
from jtrace.model.window import Gauge, Span, SpanGroup

from support.meters import watts
from support.running import assert_one_line_error, by_name, has_note, jtrace
from support.windows import PACKAGE, SECOND, account, report_of, setup, window

START_S = 1_706_792_400


@pytest.fixture(scope="module")
def report():
    gauges = {"celsius:cpu": 50, "cpu_hz_min": 1e9, "cpu_hz_mean": 2e9, "cpu_hz_max": 3e9}
    report = report_of(
        setup(PACKAGE, unix_offset_ns=START_S * SECOND, counted_events=("cycles",)),
        window(
            0,
            22,
            account(cpu_s=1, phase="rest", marks=1, counters=(5, 2, 1), zone=("parse",)),
            account(2, 3, phase="work", marks=1, cgroup="/job", counters=(5, 2, 2)),
            joules=90,
            others_s=0,
            background=(),
            spans=(Span(1, "rest", 0, 2 * SECOND), Span(1, "work", 2 * SECOND, 22 * SECOND)),
            zone_spans=(SpanGroup(("parse",), 40, 2, 2000, 900, 1100),),
            meters=watts(*((s, 70) for s in range(23))),
            conditions=tuple(Gauge(name, 0, value) for name, value in gauges.items()),
        ),
    )
    board = Gpu("GPU-1", 0, "Some GPU", "nvml", "counter", 2**33)
    apu = board._replace(uuid="GPU-2", number=1, source="amdsmi", method="power", includes_cpu=True)
    figures = (0.1, 22.0, 10.0, 4.0, 3.0, 2.0, 1.0, 50.0, 2**30, 61.0)
    by_uuid = {gpu.uuid: PhaseGpu(5.0, False, False) for gpu in (board, apu)}
    return report._replace(
        gpus=(GpuRow(board, "mixed", *figures), GpuRow(apu, "power", *figures)),
        phases=tuple(p._replace(gpus=by_uuid) for p in report.phases),
        energy=report.energy._replace(carbon_g_per_kwh=400.0),
    )


@pytest.fixture
def saved(report, tmp_path):
    (tmp_path / "run.json").write_text(render_json(report))
    return tmp_path / "run.json"


def write_log(folder, seconds):
    rows = (f"{START_S + s};{'10,0' if s <= 2 else '50,0'}\n" for s in seconds)
    (folder / "plug.csv").write_text("Hall plug\ntime;power\n" + "".join(rows))
    return folder / "plug.csv"


def joined(saved, log, *options):
    result = jtrace("report", saved, "--meter-log", log, "--format", "json", *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_report_survives_json(report):
    again = read_report(render_json(report).encode(), "it").report
    assert all((report.zones, report.meters, report.timeline, report.temperatures_c))
    assert again.history == report.history != ()
    assert to_dict(again) == to_dict(report)
    assert render_table(again, "it", 100) == render_table(report, "it", 100)
    assert (again.phases, again.meters, again.energy) == (
        report.phases,
        report.meters,
        report.energy,
    )


def test_a_report_from_before_the_history_opens_in_every_format(report):
    document = to_dict(report)
    del document["history"]
    again = read_report(json.dumps(document).encode(), "it").report
    assert again.history == ()
    assert all("work" in each.render(again, "it") for each in FORMATS.values())


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("csv", "scope,"),
        ("markdown", "### "),
        ("html", "<!DOCTYPE"),
        ("perfetto", '{"traceEvents"'),
    ],
)
def test_each_format_shows_a_joined_log_whatever_the_file_is_called(saved, tmp_path, name, start):
    saved = saved.rename(tmp_path / os.fsdecode(b"run\xff.json"))
    result = jtrace(
        "report", saved, "--meter-log", write_log(tmp_path, range(23)), "--format", name
    )
    assert result.stdout.startswith(start), result.stderr
    assert "plug.csv" in result.stdout
    assert "xff.json" in result.stdout


def paths_in(value, path=()):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield (*path, key)
        if isinstance(value[key], dict | list):
            yield from paths_in(value[key], (*path, key))


def test_any_damaged_value_is_refused_or_harmless(report):
    text, refused, formats = render_json(report), 0, cycle(FORMATS.values())
    for *path, key in paths_in(json.loads(text)):
        for damage in (None, "x", [], -1, 0):
            inner = document = json.loads(text)
            for step in path:
                inner = inner[step]
            inner[key] = damage
            try:
                stored = read_report(json.dumps(document).encode(), "it")
            except JtraceError:
                refused += 1
            else:
                assert render_table(stored.report, "it", 100).startswith("it: ")
                assert next(formats).render(stored.report, "it").endswith("\n")
    assert refused > 300


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: text * 2, "several reports"),
        (lambda _: '{"results": []}', "not a report"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "newer"),
        (lambda text: text.replace('"wall_s": 22.0', '"wall_s": "22"'), "report.wall_s"),
    ],
)
def test_a_bad_report_gets_one_line(saved, change, words):
    saved.write_text(change(saved.read_text()))
    assert_one_line_error(jtrace("report", saved), 1, "run.json", words)


def test_a_log_is_joined_by_phase_and_unknown_keys_stay(saved, tmp_path):
    document = json.loads(saved.read_text())
    document["later"] = document["phases"][0]["later"] = document["meters"][0]["later"] = [1]
    saved.write_text(json.dumps(document))
    result = joined(saved, write_log(tmp_path, range(-5, 30)))
    meter = result["meters"].pop()
    assert result["history"][0]["watts"].pop("log:plug.csv") == pytest.approx(1000 / 22)
    assert result == document
    assert (meter["name"], meter["kind"], meter["resolution_s"]) == ("plug.csv", "log", 1)
    assert (meter["joules"], meter["coverage"]) == (1000, 1)
    phases = [(p["name"], p["joules"], p["below_resolution"]) for p in meter["phases"]]
    assert phases == [("rest", 20, True), ("work", 980, False)]
    table = jtrace("report", saved, "--meter-log", tmp_path / "plug.csv").stdout
    assert "all that is plugged into the meter, by the meter plug.csv: 1.00 kJ (45.5 W)" in table
    assert ["rest", "140", "J*", "20.0", "J*"] in map(str.split, table.splitlines())


def test_a_log_that_ends_early_gives_no_total_until_a_whole_one_replaces_it(saved, tmp_path):
    result = joined(saved, write_log(tmp_path, range(11)))
    meter = by_name(result["meters"])["plug.csv"]
    assert (meter["joules"], meter["coverage"]) == (None, 0.5)
    assert [phase["joules"] for phase in meter["phases"]] == [20, None]
    assert has_note(result, "no figures for 50.00%")
    saved.write_text(json.dumps(result))
    result = joined(saved, write_log(tmp_path, range(23)))
    assert [meter["joules"] for meter in result["meters"]] == [1540, 1000]
    assert not has_note(result, "no figures")


def test_a_log_of_another_time_names_both_periods(saved, tmp_path):
    log = write_log(tmp_path, range(3600, 3630))
    result = jtrace("report", saved, "--meter-log", log)
    assert_one_line_error(result, 1, "14:00:00 to", "13:00:00 to", "--meter-clock-offset")
    assert joined(saved, log, "--meter-clock-offset", "-3600")["meters"][1]["joules"] == 1100


def test_mistakes_in_the_options(saved, tmp_path):
    assert_one_line_error(jtrace("report", saved, "--meter-field", "2"), 2, "--meter-log")
    assert_one_line_error(jtrace("report", saved, "--meter-log", tmp_path), 1, "cannot read")
    assert_one_line_error(jtrace("report", saved, "--meter-log", "/dev/zero"), 1, "32 MiB")
    options = ["--meter-log", write_log(tmp_path, range(3)), "--meter-timezone", "../Mars"]
    assert_one_line_error(jtrace("report", saved, *options), 2, "no time zone")
