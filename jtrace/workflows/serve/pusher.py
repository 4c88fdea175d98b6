"""Pushing snapshots over OTLP/HTTP from a thread, with a bounded queue."""

import logging
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

import requests
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceResponse,
)
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from jtrace import __version__
from jtrace.errors import JtraceError
from jtrace.export.otlp_metrics import metrics_data
from jtrace.model.totals import metrics
from jtrace.model.totals.metrics import Column, Snapshot, single

MAX_QUEUED_PUSHES = 240
MAX_QUEUED_POINTS = 250_000
_POINTS_PER_REQUEST = 10_000
_LAST_PUSH_WAIT_S = 3.0
# Windows do not close exactly on time.
_SLACK_NS = 100_000_000
# The protocol forbids trying again after any other.
_RETRYABLE_STATUSES = (429, 502, 503, 504)


class Pusher:
    """Totals are cumulative, so a push that is dropped costs detail in time, and no joules."""

    def __init__(self, url: str, interval_s: float, tell: Callable[[str], object]) -> None:
        self._interval_ns = round(interval_s * 1e9)
        self._tell = tell
        self._offered_ns: int | None = None
        self._queue: deque[Snapshot] = deque()
        self._dropped = self._rejected_points = 0
        self._changed = threading.Condition()
        self._has_news = self._is_closing = False
        self._status: int | None = None
        self._trouble: str | None = None
        logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
        # The exporter does not say why it failed.
        session = requests.Session()
        session.hooks["response"].append(self._note_status)
        try:
            self._exporter = OTLPMetricExporter(
                url, session=session, max_export_batch_size=_POINTS_PER_REQUEST
            )
        except ValueError as error:
            raise JtraceError(f"OTLP: {error}", "check the OTEL_ variables") from error
        host = socket.gethostname()
        own = {"service.name": "jtrace", "service.version": __version__}
        own |= {"service.instance.id": host, "host.name": host}
        # This detector reads two variables. `Resource.create` may load others.
        self._resource = Resource(own).merge(OTELResourceDetector().detect())
        self._thread = threading.Thread(target=self._run, name="jtrace-otlp", daemon=True)
        self._thread.start()

    def _note_status(self, response: requests.Response, **_: object) -> None:
        self._status = response.status_code
        if response.ok:  # it may still have rejected some points, which must not be sent again
            with suppress(DecodeError):
                answer = ExportMetricsServiceResponse.FromString(response.content)
                self._rejected_points += max(0, answer.partial_success.rejected_data_points)

    def columns(self) -> Iterator[Column]:
        yield single(metrics.OTLP_QUEUE, len(self._queue))
        yield single(metrics.LOST, self._dropped, kind="otlp_pushes")
        yield single(metrics.LOST, self._rejected_points, kind="otlp_points")

    def offer(self, snapshot: Snapshot, *, is_last: bool = False) -> bool:
        """Queues the snapshot if a push is due, and returns whether it did."""
        since_ns = -1 if self._offered_ns is None else snapshot.end_ns - self._offered_ns
        if 0 <= since_ns < self._interval_ns - _SLACK_NS and not is_last:
            return False
        self._offered_ns = snapshot.end_ns
        with self._changed:
            queue = self._queue
            queue.append(snapshot)
            points = sum(each.size for each in queue)
            while len(queue) > MAX_QUEUED_PUSHES or (points > MAX_QUEUED_POINTS and len(queue) > 1):
                points -= queue.popleft().size
                self._dropped += 1
            self._has_news = True
            self._changed.notify()
        return True

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._has_news or self._is_closing)
                self._has_news, is_last = False, self._is_closing
            self._push_queue()
            if is_last:
                return

    def _push_queue(self) -> None:
        """Oldest first, as receivers refuse samples out of order."""
        while True:
            with self._changed:
                if not self._queue:
                    return
                snapshot = self._queue[0]
            self._status = None
            is_sent = (
                self._exporter.export(metrics_data(snapshot, self._resource)).name == "SUCCESS"
            )
            status: int = self._status or 0
            if status in _RETRYABLE_STATUSES or (status < 300 and not is_sent):
                why = f"answers {status}" if status >= 300 else "cannot be reached"
                self._report(f"{why}; pushes wait for it")
                return
            is_refused = status >= 300
            self._report(f"answers {status}; check --otlp and the headers" if is_refused else None)
            with self._changed:
                if self._queue and self._queue[0] is snapshot:
                    self._queue.popleft()
                    self._dropped += is_refused

    def _report(self, trouble: str | None) -> None:
        """Never with the URL, which may hold credentials."""
        if trouble != self._trouble:
            self._trouble = trouble
            self._tell(f"the OTLP receiver {trouble or 'takes pushes again'}")

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join(_LAST_PUSH_WAIT_S)
        self._exporter.shutdown()
