"""`jtrace serve` and those who read it, all on loopback."""

import http.client
import os
import re
import signal
import socket
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from .machine import OWN_PIDS
from .running import JTRACE, started, wait_until


def fetch(port, path, method="GET", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


class Series:
    """One scrape, as the official parser reads it."""

    def __init__(self, text):
        families = text_string_to_metric_families(text.decode())
        samples = [sample for family in families for sample in family.samples]
        self.values = {(s.name, frozenset(s.labels.items())): s.value for s in samples}
        assert len(self.values) == len(samples), "a series is there twice"

    def matching(self, name, **labels):
        return [
            (dict(own), value)
            for (metric, own), value in self.values.items()
            if metric == f"jtrace_{name}" and own >= labels.items()
        ]

    def sum(self, name, **labels):
        """None where there is no such series."""
        found = self.matching(name, **labels)
        return sum(value for _, value in found) if found else None

    def labels(self, name, label):
        return {own[label] for own, _ in self.matching(name)}

    def assert_follows(self, earlier):
        for key in self.values.keys() & earlier.values.keys():
            assert not key[0].endswith("_total") or self.values[key] >= earlier.values[key], key


class Server:
    def __init__(self, process):
        self.process = process
        self.port = self.pid = None

    def wait_until_live(self):
        said = ""
        while not (found := re.search(r":(\d+)/metrics$", said)):
            line = self.process.stderr.readline()
            assert line, said
            said += line
        self.port, outer = int(found[1]), self.process.pid
        self.pid = int(Path(f"/proc/{outer}/task/{outer}/children").read_text())
        return self

    def scrape(self):
        status, text = fetch(self.port, "/metrics")
        assert status == 200, text
        return Series(text)

    def scrape_when(self, condition):
        wait_until(lambda: condition(self.scrape()))
        return self.scrape()

    def beside(self, *command):
        """A command line for a process whose markers and PID it can see."""
        return ["nsenter", "--pid", f"--target={self.pid}", *command]

    def stop(self):
        """Gives the rest of what it said."""
        os.kill(self.pid, signal.SIGTERM)
        said = self.process.stderr.read()
        assert self.process.wait(30) == 0, said
        return said


@contextmanager
def starting_server(*options, wrapper=(), env=os.environ):
    """In a PID namespace of its own, it counts the whole machine and probes only our programs."""
    command = [*OWN_PIDS, *wrapper, JTRACE, "serve", "--listen", "127.0.0.1:0", *options]
    with started(*command, stderr=subprocess.PIPE, env=without_detours(env)) as process:
        yield Server(process)


@contextmanager
def serving(*options, **more):
    with starting_server(*options, **more) as server:
        yield server.wait_until_live()


def without_detours(environment):
    return {
        name: value
        for name, value in environment.items()
        if not (name.lower().endswith("_proxy") or name.startswith("OTEL_"))
    }
