"""Containers' network bytes. Both ends of every link are in namespaces of the tests' own."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack

import pytest

from support.running import (
    JTRACE,
    attached,
    has_note,
    jtrace,
    losses,
    started,
    trace,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("kernel")


class Shell:
    def __init__(self, process, sender):
        self.process, self.pid, self._sender = process, process.pid, sender

    def run(self, line):
        print(f'echo "$({line})" $?', file=self.process.stdin, flush=True)
        output, _, status = self.process.stdout.readline().rpartition(" ")
        assert status == "0\n", line
        return output

    def raise_link(self, name):
        """Without an IPv6 address, it sends nothing by itself."""
        self.run(f"ip link set {name} addrgenmode none && ip link set {name} up")

    def plug(self, other, name):
        self.run(f"ip link add {name} type veth peer name {name} netns {other.pid}")
        self.raise_link(name)
        other.raise_link(name)
        for end in self, other:
            end.run(f"until ip link show {name} | grep -q 'state UP'; do sleep 0.01; done")

    def send(self, name, kilobytes):
        self.run(f"{self._sender} {name} {kilobytes}")

    def has_link(self, name):
        return bool(self.run(f"grep {name}: /proc/net/dev || true"))

    def exit(self):
        self.process.stdin.close()
        self.process.wait()


@pytest.fixture
def top(new_cgroup):
    return new_cgroup()


@pytest.fixture
def shell(build, top):
    """Starts one in a cgroup below `top`, or else outside it."""
    with ExitStack() as shells:

        def start(cgroup=None, enter=("unshare", "--net")):
            text = 'exec "$@" sh'
            if cgroup:
                (top / cgroup).mkdir(parents=True, exist_ok=True)
                text = f"echo $$ > {top / cgroup}/cgroup.procs; {text}"
            process = shells.enter_context(started("sh", "-ec", text, "sh", *enter))
            new = Shell(process, build("sender"))
            new.run("true")
            return new

        yield start


def beside(other):
    return "nsenter", "--net", "--target", other.pid


def traffic(report, top):
    """By the path below `top`, where it is known."""
    return {
        row["path"].removeprefix(f"/{top.name}/"): (row["net_rx_bytes"], row["net_tx_bytes"])
        for row in report["cgroups"]
        if top.name in row["path"] and (row["net_rx_bytes"], row["net_tx_bytes"]) != (None, None)
    }


def test_known_transfers_appear_in_each_containers_row(shell, top, tmp_path):
    world, old, _, on_host = shell(), shell("old"), shell("silent"), shell("on-host", enter=())
    world.plug(old, "to-old")
    old.send("to-old", 777)
    with attached("--cgroup", top, "-o", tmp_path / "a.jtrace") as tracer:
        old.send("to-old", 3000)
        world.send("to-old", 20)
        old.raise_link("lo")
        old.send("lo", 500)
        on_host.run("true")

        brief = shell("brief")
        world.plug(brief, "to-brief")
        world.send("to-brief", 5000)
        brief.send("to-brief", 1)
        brief.exit()
        wait_until(lambda: not world.has_link("to-brief"), 5)  # so its namespace was let go
        (top / "brief").rmdir()
        report = tracer.report(signal.SIGTERM)

    expected = {"old": (20_000, 3_000_000), "silent": (0, 0), "brief": (5_000_000, 1000)}
    assert traffic(report, top) == expected
    assert f"/{top.name}/on-host" in [row["path"] for row in report["cgroups"]]
    assert not losses(report)

    (tmp_path / "a.json").write_text(json.dumps(report))
    for file in ("a.jtrace", "a.json"):
        again = jtrace("report", tmp_path / file, "--format", "json").stdout
        assert traffic(json.loads(again), top) == expected


def test_cgroups_that_share_a_namespace_count_it_once(shell, top):
    world, first = shell(), shell("pod/first")
    second = shell("pod/second", beside(first))
    world.plug(first, "uplink")
    with attached("--cgroup", top) as tracer:
        first.send("uplink", 100)
        second.send("uplink", 200)
        report = tracer.report(signal.SIGTERM)
    assert traffic(report, top) == {"pod": (0, 300_000)}
    assert has_note(report, "share a network namespace")


def test_bridges_and_nested_containers_add_nothing_to_the_uplink(shell, top):
    world, outer, inner, bridged = shell(), shell("outer"), shell("outer/inner"), shell("bridged")
    world.plug(outer, "uplink")
    outer.plug(inner, "port")
    world.plug(bridged, "port")
    for each in outer, bridged:
        each.run("ip link add switch type bridge mcast_snooping 0; ip link set port master switch")
        each.raise_link("switch")
    with attached("--cgroup", top) as tracer:
        outer.send("uplink", 10)
        inner.send("port", 200)
        bridged.send("switch", 3000)
        report = tracer.report(signal.SIGTERM)
    assert traffic(report, top) == {
        "outer": (0, 10_000),
        "outer/inner": (0, 200_000),
        "bridged": (0, 3_000_000),
    }


def test_an_interface_that_is_removed_in_use_is_a_loss(shell, top):
    world, container = shell(), shell("container")
    world.plug(container, "uplink")
    with attached("--cgroup", top) as tracer:
        world.run("ip link delete uplink")
        report = tracer.report(signal.SIGTERM)
    assert losses(report) == {"network_interfaces": 1}


def test_a_brief_command_in_a_named_namespace_is_counted_whole(shell, build, request):
    world, earlier, name = shell(), shell(), f"jtrace-test-{os.getpid()}"
    world.plug(earlier, "uplink")
    earlier.send("uplink", 777)
    subprocess.run(["ip", "netns", "attach", name, str(earlier.pid)], check=True)
    request.addfinalizer(lambda: subprocess.run(["ip", "netns", "delete", name], check=True))
    earlier.exit()
    report = trace("ip", "netns", "exec", name, build("sender"), "uplink", "50")
    assert [(row["net_rx_bytes"], row["net_tx_bytes"]) for row in report["cgroups"]] == [
        (0, 50_000)
    ]
    assert not losses(report)


@pytest.mark.whole_machine
def test_top_gives_each_intervals_bytes_once(shell, top):
    world, container = shell(), shell("container")
    world.plug(container, "uplink")
    with started(JTRACE, "top", "--json", "-", "--interval", "0.2", "--count", "100") as tracer:
        rows = (traffic(json.loads(line), top).get("container") for line in tracer.stdout)
        next(rows)
        container.send("uplink", 400)
        sent = 0
        while sent < 400_000:
            sent += (next(rows) or (0, 0))[1]
        assert (sent, next(rows) or (0, 0)) == (400_000, (0, 0))


def test_pyroute2_is_not_loaded_without_a_container(shell):
    shell("outside-the-target")
    result = jtrace("run", "--", "true", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "network_watcher" in result.stderr
    assert "pyroute2" not in result.stderr
    assert "NET IN" not in result.stderr
