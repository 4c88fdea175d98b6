"""Every view and key, under Textual's pilot."""

import asyncio

import pytest
from textual import events

from jtrace.model.gpus import Gpu
from jtrace.model.window import Span, SpanGroup, Thread

from support.reports import AWKWARD_NAMES, full_trace
from support.views import ScriptedFeed, view
from support.windows import PACKAGE, SECOND, account, setup, steps, window

MACHINE = setup(target_kind="all", initial_phase="(unknown)", zones="on demand")


def process(pid, cpu_s, name, parent=0, **rest):
    made = account(pid, cpu_s, name=name, **{"phase": "(unknown)", **rest})
    return made._replace(process=made.process._replace(parent_id=parent))


def second(t, *accounts, **rest):
    return window(t, t + 1, *accounts, busy_ns_by_cpu={0: SECOND // 2, 1: SECOND // 5}, **rest)


START = (
    window(0, 0, process(1, 0, "init"), warm_up=True),
    second(0, process(10, 0.9, "sleeper", 1, cgroup="/old", peak_rss_bytes=9 << 30)),
    second(
        1,
        process(20, 0.5, "alpha", 1, cgroup="/web/a", phase="serve"),
        process(30, 0.2, "zeta", 20, cgroup="/web/b"),
        process(31, 0.1, "zeta", 20, cgroup="/web/b"),
        spans=(Span(20, "serve", SECOND, 2**63),),
    ),
)


def watching(size=(120, 30), trace_setup=MACHINE, windows=START):
    def decorate(scenario):
        def test():
            async def start(viewer):
                await viewer.play(steps(trace_setup, windows))
                await scenario(viewer)

            view(ScriptedFeed(trace_setup), start, size)

        return test

    return decorate


@watching()
async def test_the_first_screen(viewer):
    assert viewer.names() == ["alpha", "zeta", "zeta", "sleeper", "init"]
    assert viewer.line("alpha").startswith("20 alpha ~2.00 W ~2.00 J 50.0% 500 ms")
    assert viewer.line("alpha").endswith("serve /web/a")
    assert viewer.line("sleeper").startswith("10 sleeper ~0.00 W ~3.60 J 0.0% 900 ms 9.00 GiB")
    assert viewer.line("idle") == "~7.20 W = ~3.20 W work + ~4.00 W idle estimated by line"
    assert viewer.line("load").endswith("load 35.0% of 2 CPUs")
    assert viewer.line(" 50%").endswith("0 █████▌····· 50%")
    assert not {"IPC", "GPU"} & set(viewer.line("PID").split())


@watching()
async def test_sorting_by_key_and_by_mouse(viewer):
    for keys, first in (
        (["I"], "sleeper"),
        (["P"], "alpha"),
        (["M"], "sleeper"),
        (["W"], "alpha"),
        (["E"], "sleeper"),
        (["N"], "init"),
        (["greater_than_sign"], "alpha"),
        (["i"], "zeta"),
        (["T"], "sleeper"),
        (["less_than_sign"], "alpha"),
        (["f6"], "sleeper"),
    ):
        await viewer.press(*keys)
        assert viewer.names()[0] == first, keys
    await viewer.click("PID")
    assert viewer.names()[0] == "init"
    await viewer.click("PID")
    assert viewer.names()[0] == "zeta"


@watching()
async def test_the_tree_adds_up_and_folds(viewer):
    await viewer.press("t")
    assert viewer.names() == ["init", "alpha", "zeta", "zeta", "sleeper"]
    assert viewer.line("alpha").startswith("20 ├▾ alpha ~3.20 W")
    assert viewer.line("init").startswith("1 ▾ init ~3.20 W ~6.80 J")
    await viewer.press("down", "down", "minus")
    assert viewer.names() == ["init", "alpha", "sleeper"]
    await viewer.press("plus")
    assert len(viewer.names()) == 5
    await viewer.press("asterisk")
    assert viewer.names() == ["init"]
    await viewer.click("▸")
    assert viewer.names() == ["init", "alpha", "sleeper"]
    await viewer.press("f5")
    assert viewer.names()[-1] == "init"


@watching()
async def test_grouping_by_name(viewer):
    await viewer.press("g")
    assert viewer.line("zeta").startswith("×2 ▸ zeta ~1.20 W")  # noqa: RUF001
    await viewer.press("j", "j", "enter")
    assert viewer.names() == ["alpha", "zeta", "zeta", "zeta", "sleeper", "init"]


@watching()
async def test_processes_that_came_and_went_are_grouped_and_linger(viewer):
    brief = [process(100 + n, 0.01, "cc1", exited=True) for n in range(40)]
    await viewer.play(steps(MACHINE, [second(2, *brief, process(20, 0.1, "alpha", exited=True))]))
    assert viewer.line("cc1").startswith("×40 cc1 (ended) ~1.60 W ~1.60 J 40.0%")  # noqa: RUF001
    assert viewer.line("alpha").startswith("20 alpha ~0.40 W ~2.40 J")
    await viewer.play(steps(MACHINE, [second(3)]))
    assert "~0.00 W ~1.60 J" in viewer.line("cc1")
    assert "alpha" not in viewer.names()
    await viewer.play(steps(MACHINE, map(second, range(4, 9))))
    assert "cc1" not in viewer.text()


@watching()
async def test_the_selection_stays_on_its_process(viewer):
    table = viewer.app.view.table
    await viewer.press("down", "down", "down", "up")
    crowd = (process(100 + n, 0.01, "crowd") for n in range(99))
    await viewer.play(steps(MACHINE, [second(2, process(30, 0.001, "zeta"), *crowd)]))
    assert (table.selected, table.rows[table.selected].process_id) == (99, 30)
    assert "30 zeta" in viewer.text()
    for key, selected in (
        ("home", 0),
        ("pagedown", 19),
        ("pageup", 0),
        ("end", 103),
        ("k", 102),
        ("escape", None),
    ):
        await viewer.press(key)
        assert table.selected == selected, key
    for _ in range(40):
        table.post_message(events.MouseScrollDown(table, 0, 0, 0, 0, 0, False, False, False))
    await viewer.until("init")


@watching()
async def test_filtering(viewer):
    await viewer.press("slash")
    await viewer.type("ZE")
    assert viewer.names() == ["zeta", "zeta"]
    await viewer.press("enter", "t")
    assert viewer.names() == ["init", "alpha", "zeta", "zeta"]
    assert "filter: ZE" in viewer.text()
    await viewer.press("t", "escape", "f4")
    await viewer.type("q")
    await viewer.until("Nothing matches")
    await viewer.press("escape")
    assert len(viewer.names()) == 5
    await viewer.press("backslash")
    await viewer.type("/o")
    assert viewer.names() == ["sleeper"]


@watching()
async def test_the_other_views_by_key_and_by_mouse(viewer):
    await viewer.press("tab")
    assert viewer.names() == ["/", "web", "a", "b", "old"]
    assert viewer.line("web").startswith("├▾ web ~3.20 W ~3.20 J 80.0%")
    await viewer.press("3")
    assert viewer.line("serve").startswith("serve 1 1 1.000 s ~2.00 W")
    await viewer.click("Zones")
    assert "press z" in viewer.text()
    await viewer.press("z")
    assert viewer.feed.controls.all_zones
    assert "No zone has been seen" in viewer.text()
    await viewer.press("5")
    assert "No GPU" in viewer.text()
    await viewer.press("1", "shift+tab")
    assert viewer.app.view.view == list(viewer.app.view._makers)[-1]
    await viewer.press("6")
    assert viewer.line(" model ").startswith("line model ~7.20 W ~14.8 J")


@watching()
async def test_pausing_the_interval_and_recording(viewer):
    await viewer.press("space")
    assert "PAUSED" in viewer.text()
    await viewer.press("Z", "right_square_bracket", "right_square_bracket")
    assert "PAUSED" not in viewer.text()
    assert "every 5 s" in viewer.text()
    await viewer.click("faster")
    assert viewer.feed.controls.interval_s == 2
    await viewer.press("left_square_bracket", "r")
    await viewer.type("x")
    await viewer.press("enter")
    assert viewer.feed.controls[::4] == (1, "x")
    await viewer.until("● REC")
    await viewer.click("r stop")
    await viewer.press("left", "s")  # they are for replays
    assert viewer.feed.controls.recording is None


@watching(size=(100, 50))
async def test_the_help_says_why_columns_are_hidden(viewer):
    for key in ("h", "question_mark", "f1"):
        await viewer.press(key)
        assert "no such counter" in viewer.line("IPC")
        assert "estimated from CPU time" in viewer.text()
        await viewer.press("escape")
        assert "alpha" in viewer.text()


@watching(size=(80, 24))
async def test_an_open_process(viewer):
    await viewer.click("alpha")
    await viewer.click("alpha")
    assert viewer.feed.controls.opened_id == 20
    work = [
        process(20, 0.3, "alpha", phase="flush", thread=20, zone=("outer",)),
        process(20, 0.6, "alpha", phase="flush", thread=21, zone=("outer", "inner")),
    ]
    news = {
        "spans": (Span(20, "serve", SECOND, 2 * SECOND), Span(20, "flush", 2 * SECOND, 2**63)),
        "zone_spans": (
            SpanGroup(("outer",), 9, 4, SECOND, 1, 1),
            SpanGroup(("foreign",), 9, 1, 1, 1, 1),
        ),
        "opened_id": 20,
        "threads": (Thread(20, "main"), Thread(21, "worker"), Thread(22, "asleep")),
    }
    await viewer.play(steps(MACHINE, [second(2, *work, **news)]))
    await viewer.until("asleep")
    assert viewer.line("PID 20").endswith("~5.60 J and 1.400 s of CPU so far")
    assert viewer.line("power").startswith("power ~3.60 W")
    assert viewer.line("▏serve") == "▏serve ▏flush"
    assert viewer.names() == ["worker", "main", "asleep"]
    assert viewer.line("outer").startswith("▾ outer 4 4.0 250 ms")
    await viewer.press("tab", "down", "minus")
    assert viewer.names() == ["outer"]
    await viewer.press("escape")
    assert viewer.feed.controls.opened_id is None
    await viewer.press("enter")
    assert viewer.feed.controls.opened_id == 20


def test_every_sensor_has_its_graph_and_its_row():
    trace_setup, all_steps = full_trace()

    async def scenario(viewer):
        await viewer.play(all_steps)
        captions = viewer.line("package")
        for words in (
            "target 40.0 W",
            "package 48.0 W",
            "DRAM 2.00 W",
            "GPU 0 150 W",
            "wall 200 W",
        ):
            assert words in captions
        assert "measured" in viewer.line(" idle")
        assert "100 W 600 J" in viewer.line("trainer")
        await viewer.press("5")
        assert viewer.line("Some GPU").startswith("0 Some GPU 150 W 1.10 kJ 100 W")
        await viewer.press("6")
        assert viewer.names() == ["package-0", "dram", "GPU 0", "wall", "cpu", "CPU frequency"]

    view(ScriptedFeed(trace_setup), scenario, (200, 60))


@watching(
    trace_setup=setup(PACKAGE, counted_events=("cycles", "instructions", "cache-misses")),
    windows=[
        window(0, 1, account(1, 1, counters=(100, 1, 1, 250, 1, 1, 7, 2, 1)), joules=10),
        window(1, 2, account(1, 1, counters=(100, 1, 1, 250, 1, 1, 7, 2, 1)), joules=0),
        window(2, 3, account(1, 1, counters=(100, 1, 1, 250, 1, 1, 7, 2, 1)), joules=20),
    ],
)
async def test_counters_and_a_slow_sensor(viewer):
    assert viewer.line("app").startswith("1 app 10.0 W 30.0 J 100% 3.000 s ~2.50")
    assert "~14" in viewer.line("app")
    assert "█?█" in viewer.text().replace("▇", "█")


@pytest.mark.parametrize("cpus", [1, 24, 512])
def test_any_size_of_machine_and_terminal_fits(cpus):
    gpus = tuple(Gpu(f"GPU-{n}", n, "Board", "nvml", "counter") for n in range(cpus // 64))
    trace_setup = MACHINE._replace(gpus=gpus)
    loads = dict.fromkeys(range(cpus), SECOND // 3)

    async def scenario(viewer):
        await viewer.play(
            steps(trace_setup, [each._replace(busy_ns_by_cpu=loads) for each in START])
        )
        for size in ((80, 24), (200, 60), (20, 6), (80, 24)):
            await viewer.pilot.resize_terminal(*size)
            await viewer.settle()
            if size[0] >= 80:
                await viewer.until("q quit")
                assert f"of {cpus} CPUs" in viewer.text()
                assert all(f"GPU {gpu.number} " in viewer.text() for gpu in gpus)
                assert viewer.line("PID").split()[:5:2] == [
                    "PID",
                    "POWER▼",
                    "GPU" if gpus else "CPU",
                ]
                assert ("CGROUP" in viewer.text()) == (size[0] == 200)
                assert "init" in viewer.text()

    view(ScriptedFeed(trace_setup), scenario)


def test_names_stay_text_in_every_view():
    name = "[b]\x1b[31m漢\udcff=\n"
    trace_setup, all_steps = full_trace(name)

    async def scenario(viewer):
        await viewer.play(all_steps[:5])
        for key in ("1", "t", "g", "2", "3", "4", "5", "6", "h", "escape", "1", "enter"):
            await viewer.press(key)
            if key == "enter":
                await viewer.play(all_steps[5:])
            assert "[b]\\x1b[31m漢\\udcff=\\n" in "\n".join(viewer.lines()[1:]), key
            assert all(line.isprintable() for line in viewer.lines()), key
            assert {strip.cell_length for strip in viewer.strips()} == {200}

    view(ScriptedFeed(trace_setup, name), scenario, (200, 60))


def test_awkward_names_keep_their_columns():
    accounts = [process(n + 1, 0.5, name, phase=name) for n, name in enumerate(AWKWARD_NAMES)]

    async def scenario(viewer):
        await viewer.play(steps(MACHINE, [second(0, *accounts)]))
        rows = [strip for strip in viewer.strips() if "50.0%" in strip.text]
        assert len(rows) == len(accounts)
        start = rows[0].text.index("~2.00 W")
        assert {strip.crop(start, start + 7).text for strip in rows} == {"~2.00 W"}

    view(ScriptedFeed(MACHINE), scenario, (120, 40))


@pytest.mark.parametrize("ending", ["q", "f10", OSError("gone")], ids=str)
def test_it_ends_by_key_or_with_its_feed(ending):
    async def scenario(viewer):
        if isinstance(ending, str):
            viewer.app.simulate_key(ending)
        else:
            viewer.feed.queue.put(ending)
        async with asyncio.timeout(20):
            while viewer.app.return_code is None:
                await asyncio.sleep(0.01)

    failure = view(ScriptedFeed(MACHINE), scenario).failure
    assert failure is (None if isinstance(ending, str) else ending)


@watching()
async def test_time_in_which_a_process_was_not_open_is_not_taken_for_rest(viewer):
    await viewer.press("enter")
    assert "No zone has been seen" not in viewer.text()
    unsplit = process(20, 0.5, "alpha")
    split = process(20, 0.5, "alpha", thread=21, zone=("chew",))
    first, *others = steps(
        MACHINE,
        [
            second(2, unsplit),
            second(3, split, opened_id=20, threads=(Thread(21, "worker"),)),
            second(4, unsplit),
        ],
    )
    viewer.feed.watch.add(first)
    await viewer.play(others[:1])
    await viewer.until("worker")
    assert viewer.line("worker").startswith("21 worker ~2.00 W ~2.00 J 50.0%")
    await viewer.play(others[1:])
    assert viewer.line("worker").startswith("21 worker - ~2.00 J -")
    assert "0.00 W" not in viewer.line("chew")


@watching(size=(80, 24))
async def test_the_legend_of_phases_has_only_whole_entries(viewer):
    await viewer.press("enter")
    edges_ns = range(2 * SECOND, 3 * SECOND + 1, SECOND // 8)
    spans = tuple(Span(20, f"stage-{i}", *edges_ns[i : i + 2]) for i in range(8))
    await viewer.play(steps(MACHINE, [second(2, process(20, 0.5, "alpha"), spans=spans)]))
    await viewer.until("■ stage")
    assert viewer.line("■").count("■") == viewer.line("■").count("125 ms") == 3


@watching(size=(80, 24))
async def test_the_bottom_line_has_the_keys_that_apply_and_both_for_the_interval(viewer):
    await viewer.click("slower")
    assert viewer.feed.controls.interval_s == 2
    assert "Enter open" in viewer.line("faster")
    await viewer.press("3")
    assert "Enter open" not in viewer.line("faster")
