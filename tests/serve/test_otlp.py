"""Pushes, as a receiver on loopback decodes them with the official protobuf classes."""

import os
import subprocess
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE

from jtrace.model.totals.metrics import SAMPLED, Snapshot, single
from jtrace.workflows.serve import pusher
from jtrace.workflows.serve.pusher import Pusher

from support.machine import usage_s
from support.running import script, wait_until
from support.serving import free_port, serving, without_detours
from support.windows import SECOND


def plain(attributes):
    return {pair.key: pair.value.string_value for pair in attributes}


class Push:
    def __init__(self, body):
        (resource,) = ExportMetricsServiceRequest.FromString(body).resource_metrics
        self.resource = plain(resource.resource.attributes)
        self.metrics = {metric.name: metric for metric in resource.scope_metrics[0].metrics}
        self.sampled_s = self.points("sampled_seconds_total")[0].as_double

    def points(self, name, **labels):
        points = self.metrics[f"jtrace_{name}"].sum.data_points
        return [point for point in points if plain(point.attributes).items() >= labels.items()]


class Receiver:
    def __init__(self):
        self.port, self.pushes, self.statuses = free_port(), [], []
        self.answer = ExportMetricsServiceResponse()
        self.url = f"http://127.0.0.1:{self.port}"

    @contextmanager
    def listening(self):
        """It answers with each of `statuses` in turn, and then takes what comes."""
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.statuses.pop(0) if receiver.statuses else 200
                self.send_response(status if self.path == "/v1/metrics" else 404)
                self.end_headers()
                if status == 200:
                    receiver.pushes.append(Push(body))
                    self.wfile.write(receiver.answer.SerializeToString())

            def log_message(self, *_):
                pass

        with HTTPServer(("127.0.0.1", self.port), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            try:
                yield
            finally:
                server.shutdown()


@pytest.mark.alone
@pytest.mark.usefixtures("kernel")
def test_nothing_is_lost_across_a_receiver_that_goes_away_and_returns(plain_actor, new_cgroup):
    receiver, cgroup = Receiver(), new_cgroup()
    with serving("--otlp", receiver.url, "--otlp-interval", "1") as server:
        with receiver.listening():
            wait_until(lambda: receiver.pushes)
        text = "enter {path}/cgroup.procs sleep 0.001 burn 0.2"
        subprocess.run(script(plain_actor, text, path=cgroup), check=True)
        scraped = server.scrape_when(lambda series: series.sum("otlp_queued_pushes"))
        with receiver.listening():
            wait_until(lambda: len(receiver.pushes) >= 3)
            server.stop()

    sampled_s = [push.sampled_s for push in receiver.pushes]
    assert all(0 < later - earlier < 1.5 for earlier, later in pairwise(sampled_s)), sampled_s
    same = receiver.pushes[sampled_s.index(scraped.sum("sampled_seconds_total"))]
    assert {key: v for key, v in scraped.values.items() if not key[0].endswith("_created")} == {
        (name, frozenset(plain(point.attributes).items())): point.as_double
        for name, metric in same.metrics.items()
        for point in (*metric.sum.data_points, *metric.gauge.data_points)
    }
    last = receiver.pushes[-1]
    (cpu,) = last.points("cpu_seconds_total", cgroup=f"/{cgroup.name}")
    assert cpu.as_double == pytest.approx(usage_s(cgroup), abs=0.005)
    began_ns = last.points("sampled_seconds_total")[0].start_time_unix_nano
    assert began_ns < cpu.start_time_unix_nano < cpu.time_unix_nano
    born_s = scraped.sum("sampled_seconds_created")
    assert born_s == pytest.approx(began_ns / 1e9, abs=0.001)
    energy = last.metrics["jtrace_energy_joules_total"]
    assert (energy.unit, energy.sum.is_monotonic) == ("J", True)
    assert energy.sum.aggregation_temporality == AGGREGATION_TEMPORALITY_CUMULATIVE
    assert last.resource["service.name"] == "jtrace"


@pytest.fixture
def pushing(monkeypatch):
    """A receiver, a pusher that gives up at once, and what that says."""
    for name in os.environ.keys() - without_detours(os.environ).keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "host.name=node-7")
    receiver, said = Receiver(), []
    with closing(Pusher(f"{receiver.url}/v1/metrics", 1, said.append)) as own:
        yield receiver, own, said


def offer(own, *seconds):
    for second in seconds:
        own.offer(Snapshot(0, second * SECOND, (single(SAMPLED, second * SECOND),)))


def queued_and_dropped(own):
    return [column.amounts[0] for column in own.columns()][:2]


@pytest.mark.parametrize("limit", ["MAX_QUEUED_PUSHES", "MAX_QUEUED_POINTS"])
def test_a_full_queue_drops_the_oldest_and_counts_them(pushing, monkeypatch, limit):
    receiver, own, said = pushing
    monkeypatch.setattr(pusher, limit, 3)
    offer(own, *range(1, 11))
    wait_until(lambda: said)
    assert queued_and_dropped(own) == [3, 7]
    with receiver.listening():
        offer(own, 11)
        wait_until(lambda: not queued_and_dropped(own)[0])
    assert [push.sampled_s for push in receiver.pushes][-3:] == [9, 10, 11]
    assert receiver.pushes[0].resource["host.name"] == "node-7"
    assert [line.split(maxsplit=3)[3] for line in said] == [
        "cannot be reached; pushes wait for it",
        "takes pushes again",
    ]


@pytest.mark.parametrize(("status", "taken", "dropped"), [(503, [1, 2], 0), (400, [2], 1)])
def test_only_a_passing_refusal_is_tried_again(pushing, status, taken, dropped):
    receiver, own, said = pushing
    receiver.statuses.append(status)
    with receiver.listening():
        offer(own, 1)
        wait_until(lambda: said)
        offer(own, 2)
        wait_until(lambda: not queued_and_dropped(own)[0])
    assert [push.sampled_s for push in receiver.pushes] == taken
    assert queued_and_dropped(own)[1] == dropped
    assert str(status) in said[0]


def test_points_that_a_receiver_rejects_are_counted_and_not_sent_again(pushing):
    receiver, own, _ = pushing
    receiver.answer.partial_success.rejected_data_points = 5
    with receiver.listening():
        offer(own, 1)
        wait_until(lambda: not queued_and_dropped(own)[0])
    lost = {column.shared.get("kind"): column.amounts[0] for column in own.columns()}
    assert (len(receiver.pushes), lost["otlp_pushes"], lost["otlp_points"]) == (1, 0, 5)


def test_pushes_keep_their_interval_and_go_on_after_the_clock_is_set_back(pushing):
    receiver, own, _ = pushing
    with receiver.listening():
        for unix_ns in (100 * SECOND, 100 * SECOND + 1, 101 * SECOND, 50 * SECOND):
            own.offer(Snapshot(99 * SECOND, unix_ns, (single(SAMPLED, unix_ns),)))
        wait_until(lambda: len(receiver.pushes) >= 3)
    points = [push.points("sampled_seconds_total")[0] for push in receiver.pushes]
    times_s = [(p.start_time_unix_nano / SECOND, p.time_unix_nano / SECOND) for p in points]
    assert times_s == [(99, 100), (99, 101), (50, 50)]
