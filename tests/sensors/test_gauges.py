import os
import threading
from contextlib import closing

import psutil
import pytest

from jtrace.model.settings import Scope
from jtrace.sensors.members import Members
from jtrace.sensors.polling import Poller
from jtrace.sensors.process_memory import ProportionalMemory, ResidentMemory

from support.running import script, started, wait_until
from support.windows import account


class Scripted:
    def __init__(self, read):
        self.read = read


def test_a_poller_reads_on_request_and_at_its_interval():
    sensor = Scripted(lambda: {"level": 3})
    with closing(Poller("it", sensor, None)) as poller:
        poller.request(is_urgent=True)
        poller.wait(30)
        assert [(gauge.name, gauge.value) for gauge in poller.take()] == [("level", 3)]
        assert poller.take() == []
    gauges = []
    with closing(Poller("it", sensor, 0.001)) as poller:
        wait_until(lambda: gauges.extend(poller.take()) or len(gauges) > 3)
    assert gauges == sorted(gauges)


def test_a_hung_or_failing_sensor_gives_nothing_and_stops_nothing():
    freed = threading.Event()
    with closing(Poller("it", Scripted(lambda: freed.wait() and 1 / 0), None)) as poller:
        poller.request(is_urgent=True)
        poller.wait(0.01)
        assert (poller.take(), poller.note) == ([], None)
        freed.set()
        poller.wait(30)
        assert (poller.take(), poller.note) == ([], "Some readings of it failed: division by zero.")


@pytest.mark.parametrize("lists_children", [True, False])
def test_memory_is_that_of_the_whole_tree(plain_actor, monkeypatch, lists_children):
    if not lists_children:
        exists = os.path.exists
        monkeypatch.setattr(os.path, "exists", lambda p: "children" not in str(p) and exists(p))
    acts = "thread [ fork [ keep 20 say ready await ] await ] await"
    with started(*script(plain_actor, acts)) as program:
        program.stdout.readline()
        members = Members(Scope("tree", program.pid))
        tree = [root := psutil.Process(program.pid), *root.children()]
        assert members.pids() == {process.pid for process in tree}
        assert len(tree) == 2
        infos = [process.memory_full_info() for process in tree]
        levels = {**ResidentMemory(members).read(), **ProportionalMemory(members).read()}
    for gauge, field in (("rss", "rss"), ("pss", "pss"), ("vm_size", "vms")):
        assert levels[gauge] == pytest.approx(sum(getattr(i, field) for i in infos), rel=0.02)
    wait_until(lambda: ResidentMemory(members).read() == {})


def test_members_include_the_ledgers_orphans_until_they_exit(plain_actor):
    with started(plain_actor, "await") as root, started(plain_actor, "await") as orphan:
        members = Members(Scope("launched", root.pid))
        members.follow([account(orphan.pid)])
        assert not members.pids()
        members.have_begun = True
        assert members.pids() == {root.pid, orphan.pid}
        members.follow([account(orphan.pid, exited=True)])
        assert members.pids() == {root.pid}
