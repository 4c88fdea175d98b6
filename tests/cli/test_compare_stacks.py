"""Functions and the differential flame graph, on made-up stacks."""

import json
import random

import pytest

from jtrace.export.comparison.page import render_html
from jtrace.export.comparison.table import render_table
from jtrace.model.compare.comparison import compare
from jtrace.model.compare.flame import flame_difference
from jtrace.model.compare.rows import Pair
from jtrace.model.compare.samples import sample_of, side_of
from jtrace.model.settings import SplitOptions, SplitRules
from jtrace.model.window import Frame
from jtrace.store.recording.layout import Ending

from support.browser import browser
from support.recordings import record
from support.repeats import has_words, keyed, plain_run, stored, write_runs
from support.reports import AWKWARD_NAMES
from support.schema import schema_errors
from support.stacks import SAMPLING, sample
from support.windows import PACKAGE, account, report_of, setup, window


def run(milliseconds, *, process="app", misses=0, idle_w=None):
    """A sample for each millisecond of each callee of `main`. With `idle_w`, energy is measured."""
    samples = [sample(["main", name], ms, process=process) for name, ms in milliseconds.items()]
    if misses:
        samples.append(sample("main", process=process, event="cache-misses", events=misses))
    cpu_s = sum(milliseconds.values()) / 1000
    usage = account(cpu_s=cpu_s, name=process)
    joules = None if idle_w is None else 30 * cpu_s
    whole = window(0, cpu_s, usage, samples=tuple(samples), joules=joules)
    split = SplitRules(SplitOptions(idle_w=idle_w))
    trace_setup = setup(*[PACKAGE] * bool(joules), sampling=SAMPLING, split=split)
    return report_of(trace_setup, whole)._replace(exit_code=0)


def side(*reports):
    return side_of(reports[0], "it", [sample_of(report) for report in reports])


def noisy_runs(noise, count, parse_ms=200):
    """With a tail of functions that are sampled now and then."""

    def one():
        rare = {f"rare{noise.randrange(100)}": noise.randint(1, 2) for _ in range(30)}
        hot = {"parse": parse_ms, "solve": 500, "save": 100}
        return run({name: round(noise.gauss(ms, ms / 20)) for name, ms in hot.items()} | rare)

    return [one() for _ in range(count)]


def test_the_function_that_changed_is_marked_and_chance_marks_no_other():
    noise = random.Random(0)
    comparison = compare(Pair(side(*noisy_runs(noise, 10)), side(*noisy_runs(noise, 10, 260))))
    marked = {r.key.name for r in comparison.rows if r.key.scope == "function" and r.is_significant}
    assert marked - {"main"} == {"parse"}
    assert keyed(comparison)["function", "parse", "self_cpu_s"].ratio == pytest.approx(1.3, abs=0.1)
    lines = render_table(comparison, 120).splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("parse")] == ["higher"]
    assert not any(line.startswith(("rare", "main")) for line in lines)

    pool = side(*noisy_runs(noise, 60))

    def has_alarm():
        samples = tuple(noise.sample(pool.samples, 20))
        pair = Pair(pool._replace(samples=samples[:10]), pool._replace(samples=samples[10:]))
        return any(row.is_significant for row in compare(pair).rows)

    assert sum(has_alarm() for _ in range(20)) <= 2


def test_a_steady_difference_of_one_sample_is_no_change():
    a, b = (side(*[run({"tick": ms, "rest": 100 - ms})] * 5) for ms in (1, 2))
    assert not any(row.is_significant for row in compare(Pair(a, b)).rows)


def test_functions_match_across_files_folders_and_clones_but_not_with_the_kernels():
    def names(module, *clones):
        return {Frame(name, module): 100 for name in clones}

    old = names("old", "f.constprop.0", "f.cold", "g(int) (.isra.0)", "copy", "py::h:/a/x.py")
    new = names("new", "f", "g(int)", "py::h:/b/x.py") | names("[kernel]", "copy")
    comparison = compare(Pair(side(run(old)), side(run(new))))
    found = {
        row.key.name: (row.a, row.b)
        for row in comparison.rows
        if row.metric == "self_cpu_s" and row.key.scope == "function"
    }
    assert found == {
        "f": (0.2, 0.1),
        "g(int)": (0.1, 0.1),
        "py::h:x.py": (0.1, 0.1),
        "copy": (0.1, None),
        "copy [kernel]": (None, 0.1),
    }


def test_node_s_functions_match_across_folders_lines_and_tiers():
    old = {"JS:*hot /a b/x.js:1:13": 90, "JS:~hot /a b/x.js:1:13": 10, "JS:^ /a b/x.js:9:1": 5}
    new = {"JS:+hot file:///head/x.js:4:13": 200, "JS:~ /head/x.js:9:1": 5}
    rows = keyed(compare(Pair(side(run(old)), side(run(new)))))
    assert {name for scope, name, _ in rows if scope == "function"} == {
        "main",
        "JS:hot x.js",
        "JS: x.js:9:1",
    }
    assert rows["function", "JS:hot x.js", "self_cpu_s"].ratio == pytest.approx(2)


def test_a_python_function_is_listed_with_the_time_of_its_interpreter():
    samples = (sample("py::work:/x.py _PyEval_EvalFrameDefault", 9),)
    report = report_of(setup(sampling=SAMPLING), window(0, 1, account(cpu_s=1), samples=samples))
    lines = render_table(compare(Pair(side(report), side(report))), 120).splitlines()
    assert ["py::work:x.py", "CPU", "~1.000"] in [line.split()[:3] for line in lines]


def test_reports_keep_each_runs_functions_and_move_them_to_one_idle_figure(tmp_path):
    def write(name, idle_w, times_ms):
        reports = [run({"f": ms, "g": 100}, misses=ms, idle_w=idle_w) for ms in times_ms]
        return write_runs(tmp_path / name, reports)

    a, b = write("a", 10, (100, 101, 105)), write("b", 5, (200, 201, 205))
    assert not schema_errors(json.loads(a.read_text()))
    comparison, rows = stored(a, b)
    assert rows["function", "f", "self_energy_j"][2:4] == pytest.approx((25 * 0.102, 25 * 0.202))
    assert rows["function", "f", "self_cpu_s"].is_significant
    assert rows["function", "main", "self_cache-misses"][2:4] == (102, 202)
    weights, (root, *_) = flame_difference(comparison.pair)
    assert weights == ["energy", "cpu", "cache-misses"]
    assert root.totals == pytest.approx([25 * 0.201, 25 * 0.301, 0.201, 0.301, 101, 201])


def test_samples_that_come_a_block_late_still_get_their_time(tmp_path):
    def windows(heavy):
        for second in range(10):
            # Each process lives for one second, and its samples come in the next.
            late = (sample("heavy", heavy, pid=second), sample("light", 10, pid=second))
            usage = account(second + 1, 0.5)
            yield window(second, second + 1, usage, samples=late if second else ())

    attached = setup(sampling=SAMPLING, target_kind="cgroup")
    a, b = (record(tmp_path / f"{n}", attached, windows(n), ending=Ending(None)) for n in (10, 30))
    comparison, rows = stored(a, b)
    assert rows["function", "heavy", "self_cpu_s"][2:4] == pytest.approx((0.25, 0.375))
    assert flame_difference(comparison.pair).branches[0].totals[:2] == pytest.approx([0.5, 0.5])


def test_stacks_on_one_side_or_cut_short_are_remarked_on():
    comparison = compare(Pair(side(run({"f": 1000})), side(plain_run(1))))
    assert has_words(comparison.warnings, "at 999 Hz against no stacks")
    assert not any(row.key.scope == "function" for row in comparison.rows)
    assert 'id="stacks"' not in render_html(comparison)
    samples = (sample([Frame("(cut short)"), "f"]), sample("main f", 3))
    cut = report_of(setup(sampling=SAMPLING), window(0, 1, account(cpu_s=1), samples=samples))
    assert has_words(compare(Pair(side(run({"f": 9})), side(cut))).notes, "0% in A and 25% in B")


def test_the_flame_graph_in_a_browser(tmp_path):
    awkward = dict.fromkeys(AWKWARD_NAMES, 20)
    a = side(*(run({"slower": ms, "gone": 260} | awkward, process="old") for ms in (300, 500)))
    b = side(run({"slower": 800, "<new>": 860} | awkward, process="new"))
    path, boxes = tmp_path / "page.html", ".flame .frames div"
    path.write_bytes(render_html(compare(Pair(a, b))).encode())

    def by_name(expression):
        return dict(page.each(boxes, f"[node.flameNode.name, {expression}]"))

    def widths():
        return by_name("Math.round(parseFloat(node.style.width))")

    with browser(tmp_path / "profile") as page:
        page.open(path, scheme="dark")
        assert set(AWKWARD_NAMES.values()) <= widths().keys()
        assert [widths()[name] for name in ("old → new", "slower", "gone")] == [100, 40, 9]
        colours = by_name("node.style.getPropertyValue('--colour')")
        assert "--hue-1) 100%" in colours["slower"] == colours["<new>"]
        assert "--hue-0) 100%" in colours["gone"]
        assert ") 0%" in colours["=1+1"]

        page.point_at(boxes, page.texts(boxes).index("slower"))
        assert page.texts(".caption > *") == ["slower", "~400 ms to ~800 ms (+100%)"]
        choice = "document.querySelectorAll('.choices select')[1]"
        page.evaluate(f"{choice}.value = 'A'; {choice}.dispatchEvent(new Event('change'))")
        assert (widths()["gone"], "<new>" in widths()) == (26, False)
        page.click(boxes, page.texts(boxes).index("gone"))
        assert widths() == dict.fromkeys(("all", "old → new", "main", "gone"), 100)

        assert "A shows the mean of 2 runs, and B one run" in page.texts("#stacks .legend")[0]
        page.click("#functions .scroller + .tools button")
        assert set(AWKWARD_NAMES.values()) <= set(page.texts("#functions tbody th bdi"))
        assert (page.requests, page.problems) == ([path.as_uri()], [])
