"""The flame graph and the hot functions, under Textual's pilot."""

from support.stacks import SAMPLING, sample
from support.views import ScriptedFeed, view
from support.windows import account, setup, steps, window

SAMPLED = setup(sampling=SAMPLING)


def sampled_second(t, name="parse"):
    samples = (
        sample(["main", name], 300, phase="load"),
        sample("main read", 99, phase="load"),
        sample("main tiny", 1, phase="load"),
        sample(["main", "read"], 2, phase="load", event="cache-misses", events=70),
        sample("main solve", 15, phase="work"),
    )
    accounts = account(1, 0.4, phase="load"), account(1, 0.4, phase="work")
    return window(t, t + 1, *accounts, samples=samples)


def on_stacks(scenario, name="parse"):
    async def start(viewer):
        await viewer.play(steps(SAMPLED, [sampled_second(0, name)]))
        await viewer.press("7")
        await viewer.until("of all so far")
        await scenario(viewer)

    view(ScriptedFeed(SAMPLED), start, (80, 30))


def test_frames_are_as_wide_as_their_energy_and_the_arrows_walk_them():
    async def scenario(viewer):
        leaves = next(line for line in viewer.lines() if "▏parse" in line)
        assert [leaves.index(f"▏{name}") for name in ("parse", "read", "solve")] == [0, 30, 40]
        assert viewer.line("so far") == "all ~3.20 J, 100% of all so far"
        assert viewer.names()[:3] == ["solve", "parse", "read"]
        await viewer.press(*["down"] * 5)
        assert viewer.line("so far") == "parse app ~1.20 J, 37.5% of all so far"
        await viewer.press("right", "right", "right", "left", "u")
        assert viewer.line("so far") == "read app 99.0 ms of CPU, 12.4% of all so far"
        await viewer.press("u")
        assert viewer.line("so far") == "read app ~70 cache-misses, 100% of all so far"
        await viewer.press("u", "up")
        assert viewer.line("so far") == "main app ~1.60 J, 50.0% of all so far"

    on_stacks(scenario)


def test_a_zoom_narrows_the_functions_and_outlasts_new_samples():
    async def scenario(viewer):
        await viewer.click("work")
        await viewer.press("enter")
        assert viewer.names() == ["solve", "main"]
        await viewer.press("space")
        await viewer.play(steps(SAMPLED, [sampled_second(1)]))
        assert viewer.line("so far") == "work ~3.20 J, 50.0% of all so far"
        assert "parse" not in viewer.text()
        await viewer.press("escape")
        await viewer.until("▏parse")
        assert "parse" in viewer.names()
        await viewer.press("f", "down")
        await viewer.until("•solve")

    on_stacks(scenario)


def test_a_function_name_stays_text():
    async def scenario(viewer):
        assert viewer.text().count("[b]\\x1b漢\\udcff") == 2
        assert all(line.isprintable() for line in viewer.lines())
        assert {strip.cell_length for strip in viewer.strips()} == {80}

    on_stacks(scenario, "[b]\x1b漢\udcff")
