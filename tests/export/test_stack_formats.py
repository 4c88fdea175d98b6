import gzip
import json
import re
import subprocess

import pytest

from jtrace.errors import JtraceError
from jtrace.export import html_report
from jtrace.export.formats import FORMATS, STACK_FORMATS
from jtrace.export.json_reader import read_report
from jtrace.export.json_report import render_json, to_dict
from jtrace.export.stack_choice import choose_stacks
from jtrace.export.table import render_table
from jtrace.model.stacks import JIT, Frame

from support.browser import browser
from support.reports import AWKWARD_NAMES
from support.running import assert_one_line_error, jtrace
from support.schema import schema_errors
from support.stacks import SAMPLING, sample, sampled_report
from support.windows import account, report_of, setup, window

PROTO_FOLDER = "/usr/share/gocode/src/github.com/google/pprof/proto"


def rendered(kind, report=None, **choice):
    return STACK_FORMATS[kind](choose_stacks(report or sampled_report(), **choice), "app")


def test_folded_stacks_have_whole_weights():
    assert rendered("folded").decode().splitlines() == [
        "load;app;main;parse 3000000000",
        "load;app;main;read;vfs_read_[k] 1000000000",
        "solve;app;main;solve;solve 1500000000",
        "solve;helper;(not sampled) 500000000",
    ]
    assert rendered("folded", weight="cache-misses", phase="load") == b"app;main;parse 70\n"
    assert b";main;a:b\\n_12 3000000000\n" in rendered("folded", sampled_report("a;b\n 12"))


def test_perf_script_has_a_record_for_each_stack_of_each_event():
    records = [r.splitlines() for r in rendered("perf-script").decode().split("\n\n") if r]
    heads = [re.fullmatch(r"(\S+) +(\d+) +[\d.]+: +(\d+) (\S+):", r[0]).groups() for r in records]
    assert heads[:3] == [
        ("app", "1", "30000", "cycles"),
        ("app", "1", "10000", "cycles"),
        ("app", "1", "70", "cache-misses"),
    ]
    assert [line.split()[1:] for line in records[1][1:]] == [
        ["vfs_read", "([kernel.kallsyms])"],
        ["read", "(app)"],
        ["main", "(app)"],
    ]
    assert b" estimated-energy:\n" in rendered("perf-script", weight="energy")


def decoded_profile(report):
    command = [
        "protoc",
        f"-I{PROTO_FOLDER}",
        "--decode=perftools.profiles.Profile",
        "profile.proto",
    ]
    data = gzip.decompress(rendered("pprof", report))
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout.decode()


def test_protoc_reads_the_profile_with_pprof_s_own_description():
    text = decoded_profile(report := sampled_report())
    assert not re.search(r"^ *\d+[: ]", text, re.MULTILINE), "a field that pprof does not know"
    strings = re.findall(r'^string_table: "(.*)"', text, re.MULTILINE)

    def blocks(kind):
        return re.findall(rf"^{kind} {{\n(.*?)^}}", text, re.MULTILINE | re.DOTALL)

    def numbers(block, field):
        return [int(number) for number in re.findall(rf"\b{field}: (\d+)", block)]

    types = [[strings[n] for n in numbers(b, "(?:type|unit)")] for b in blocks("sample_type")]
    assert types[:2] == [["cpu", "nanoseconds"], ["estimated-energy", "microjoules"]]
    names = {numbers(b, "id")[0]: strings[numbers(b, "name")[0]] for b in blocks("function")}
    places = {numbers(b, "id")[0]: names[numbers(b, "function_id")[0]] for b in blocks("location")}
    first, *_ = samples = blocks("sample")
    assert [places[number] for number in numbers(first, "location_id")] == ["parse", "main"]
    assert [strings[number] for number in numbers(first, "str")] == ["load", "app"]
    totals = [sum(column) for column in zip(*(numbers(b, "value") for b in samples), strict=True)]
    assert totals == [6 * 10**9, round(1e6 * report.total.energy_j), 55_000, 70]


def test_a_profile_is_named_after_the_program():
    in_library = sample(["main", Frame("read", "libc.so.6")])
    report = report_of(setup(sampling=SAMPLING), window(0, 1, account(1, 1), samples=(in_library,)))
    text = decoded_profile(report)
    strings = re.findall(r'^string_table: "(.*)"', text, re.MULTILINE)
    files = [strings[int(number)] for number in re.findall(r"^  filename: (\d+)", text, re.M)]
    assert files == ["app", "libc.so.6"]


def test_python_s_functions_are_listed_with_the_native_code_that_they_ran():
    main, work = (Frame(f"py::{name}:/srv/job.py", JIT) for name in ("main", "Grid.work"))
    samples = (
        sample(["start", main, "eval", work, "eval", "add"], 6),
        sample(["start", main, "eval"], 2),
        sample("start", 2),
    )
    report = report_of(setup(sampling=SAMPLING), window(0, 1, account(1, 1), samples=samples))
    lines = render_table(report, "app", 80).partition("PYTHON FUNCTION")[2].splitlines()
    assert [line.split()[:4] for line in lines[1:3]] == [
        ["Grid.work", "job.py", "60.0%", "600"],
        ["main", "job.py", "20.0%", "800"],
    ]
    assert "PYTHON" not in render_table(sampled_report(), "app", 80)


def test_json_fits_the_schema_and_reads_back():
    report = sampled_report()
    assert not schema_errors(to_dict(report))
    again = read_report(render_json(report).encode(), "a.json").report
    assert (again.sampling, again.stacks) == (report.sampling, report.stacks)


@pytest.mark.parametrize(
    "damage", [{"frames": [99]}, {"frames": []}, {"frames": "a"}, {"cpu_s": -1}, {"phase": 1}]
)
def test_a_damaged_stack_is_refused(damage):
    document = to_dict(sampled_report())
    document["stacks"][0] |= damage
    with pytest.raises(JtraceError, match=r"damaged: report.stacks\[0\]"):
        read_report(json.dumps(document).encode(), "a.json")


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_a_symbol_stays_text(name):
    report = sampled_report(name)
    texts = [render_table(report, "app", 200), FORMATS["markdown"].render(report, "app")]
    texts += [rendered(kind, report).decode() for kind in ("folded", "perf-script")]
    assert all(line.strip("\t").isprintable() for text in texts for line in text.split("\n"))
    assert len(texts[2].splitlines()) == 4
    assert AWKWARD_NAMES[name] in texts[0]
    assert AWKWARD_NAMES[name].encode() in gzip.decompress(rendered("pprof", report))


def test_bad_choices_get_one_line(tmp_path):
    sampled, plain = tmp_path / "sampled.json", tmp_path / "plain.json"
    sampled.write_text(render_json(sampled_report(energy="off")))
    plain.write_text(render_json(report_of(setup(), window(0, 1))))
    for arguments, exit_code, words in [
        (["report", plain, "--format=pprof"], 1, "--stacks"),
        (["report", sampled, "--format=folded", "--weight=energy"], 1, "'cpu', 'cycles'"),
        (["report", sampled, "--format=folded", "--phase=lode"], 1, "'load', 'solve'"),
        (["report", sampled, "--phase=load"], 2, "--format folded"),
        (["attach", "--all", "--frequency=0"], 2, "from 1 to 10000"),
        (["attach", "--all", "--stack-event=cycels"], 2, "cycels"),
        (["attach", "--all", "--archive"], 2, "-o FILE"),
        (["run", "--archive", plain, "argument"], 2, "put -- before it"),
    ]:
        assert_one_line_error(jtrace(*arguments), exit_code, words)


def test_the_flame_graph_zooms_searches_and_follows_the_choices(tmp_path):
    name, boxes = "</script><img src=x onerror=alert(1)>", ".flame .frames div"
    (path := tmp_path / "page.html").write_text(html_report.render(sampled_report(name), "app"))

    def widths():
        return dict(
            page.each(boxes, "[node.textContent, Math.round(parseFloat(node.style.width))]")
        )

    def choose(selector, index, value):
        node = f"document.querySelectorAll('.profile {selector}')[{index}]"
        page.evaluate(f"{node}.value = {json.dumps(value)}")
        page.evaluate(
            f"['input', 'change'].forEach((kind) => {node}.dispatchEvent(new Event(kind)))"
        )

    with browser(tmp_path / "profile") as page:
        page.open(path)
        assert (widths()["load"], widths()[name]) == (67, 50)
        assert page.texts(".profile tbody th")[0] == name
        assert page.texts(".flame .caption span")[0].startswith("~")

        page.click(boxes, page.texts(boxes).index("read"))
        assert widths()["vfs_read"] == 100
        assert name not in widths()
        page.press("Escape")
        choose("input", 0, "SOLVE")
        assert page.texts(".profile .choices span") == ["33.3% match"]
        assert page.texts(".profile tbody th") == ["solve"]

        choose("input", 0, "")
        choose("select", 1, "load")
        choose("select", 0, "CPU time")
        assert widths()[name] == 75
        assert page.texts(".profile tbody td.bar")[0] == "3 s (75.0%)"
        choose("select", 0, "cache-misses")
        assert widths() == {"all": 100, "app": 100, "main": 100, name: 100}
        page.resize(400)
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert page.each(".profile thead th", "node.offsetWidth > 0") == [True, False, True, True]
        assert not page.problems
        assert len(page.requests) == 1
