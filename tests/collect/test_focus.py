"""What the ledger does for a view: threads, zones on demand, parents and each CPU's load."""

import os
from contextlib import closing

import pytest

from jtrace.collect.bpf import plan
from jtrace.kernel.bpf_features import probe_features
from jtrace.kernel.processes import mappings
from jtrace.model.settings import Settings
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.sdt import read_probes
from jtrace.target.protocol import Target
from jtrace.tracer import Tracer
from jtrace.workflows.live import LiveFeed
from jtrace.workflows.trace import Trace

from support.machine import two_cpus
from support.never import Never
from support.running import release, script, started

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.whole_machine]


def watch(scenario):
    """The scenario gets the feed, and a way to wait for figures."""

    def show(feed):
        snapshots = feed.snapshots()

        def until(condition):
            return next(s.figures for s in snapshots if s.figures and condition(s.figures))

        scenario(feed, until)

    settings = Settings(interval_s=0.1, is_watched=True)
    with closing(Tracer(settings, Target())) as tracer, closing(Never()) as never:
        LiveFeed(Trace(tracer, "all"), never, None).watch(show, duration_s=30)


def row_of(figures, pid):
    return next(process for process in figures.so_far.processes if process.pid == pid)


def has_zones_armed(pid, program):
    """Whether the kernel has changed its code at the zones' markers."""
    with program.open("rb") as file, open(f"/proc/{pid}/mem", "rb") as memory:
        probes, code = read_probes(ElfFile(file.fileno())), file.read()
        (loaded,) = (m for m in mappings(pid) if m.is_code and m.inode == program.stat().st_ino)
        return any(
            os.pread(memory.fileno(), 4, loaded.address_of(at)) != code[at : at + 4]
            for at in (probe.file_offset for probe in probes if probe.name.startswith("zone"))
        )


@pytest.mark.parametrize("lack", [None, "multi_uprobes"])
def test_zones_are_on_only_while_their_process_is_open(
    zoned_actor, private_copy, monkeypatch, lack
):
    features = probe_features()._replace(**{lack: False} if lack else {})
    monkeypatch.setattr(plan, "probe_features", lambda: features)
    program = private_copy(zoned_actor)
    text = """
        phase on say ready thread [ repeat 9000 [ zone {zone} [ burn 0.002 sleep 0.01 ] ] ]
        await zone long [ burn 0.005 await ] await
    """
    with (
        started(*script(program, text, zone="mine")) as opened,
        started(*script(program, text, zone="theirs")) as other,
    ):

        def scenario(feed, until):
            figures = until(lambda figures: row_of(figures, opened.pid).phase == "on")
            assert not has_zones_armed(opened.pid, program)
            assert figures.so_far.zones == ()
            feed.open_process(row_of(figures, opened.pid).id)
            until(lambda figures: figures.opened and figures.opened.so_far.zones)
            release(opened)
            figures = until(
                lambda figures: (
                    len(figures.opened.so_far.zones) == 2
                    and figures.opened.so_far.zones[0].spans > 9
                )
            )
            assert {zone.path for zone in figures.so_far.zones} == {("mine",), ("long",)}
            assert figures.opened.so_far.zones[0].metrics.cpu_s > 0.018
            assert len(figures.opened.living_threads) == 2
            assert has_zones_armed(opened.pid, program)
            assert not has_zones_armed(other.pid, program)

            feed.open_process(None)
            until(lambda _: not has_zones_armed(opened.pid, program))
            until(lambda figures: not figures.latest.zones)
            release(opened)  # it leaves `long` unseen
            feed.follow_all_zones(True)
            figures = until(lambda figures: len(figures.latest.zones) == 2)
            assert {zone.path for zone in figures.latest.zones} == {("mine",), ("theirs",)}
            assert not any(figures.so_far.lost.values())

        for each in (opened, other):
            each.stdout.readline()
        watch(scenario)


def test_threads_add_up_to_their_process_and_cpus_to_the_machine(plain_actor):
    cpu = two_cpus()[1]
    text = f"fork [ await ] thread [ name busy pin {cpu} spin ] say ready await"
    with started(*script(plain_actor, text)) as target:

        def scenario(feed, until):
            figures = until(lambda figures: True)
            own_id = row_of(figures, target.pid).id
            assert [p.name for p in figures.so_far.processes if p.parent_id == own_id] == ["actor"]
            feed.open_process(own_id)
            figures = until(lambda figures: figures.opened and figures.opened.so_far.wall_s > 0.5)
            opened, latest = figures.opened, figures.latest
            by_thread = {
                opened.thread_names[t]: used.cpu_s for t, used in opened.latest.threads.items()
            }
            assert by_thread == {
                "busy": next(p.metrics.cpu_s for p in latest.processes if p.id == own_id)
            }
            assert figures.cpu_loads[cpu] > 0.8
            busy_s = sum(figures.cpu_loads.values()) * latest.wall_s
            assert busy_s == pytest.approx(latest.total.cpu_s, rel=0.1)

            feed.set_paused(True)
            feed.set_interval(0.3)
            feed.set_paused(False)
            until(lambda figures: figures.latest.wall_s > 0.25)

        target.stdout.readline()
        watch(scenario)
