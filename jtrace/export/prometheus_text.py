"""Snapshots of the totals in Prometheus's text format."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import prometheus_client
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from jtrace.model.totals.metrics import Column, Labels, Metric, Snapshot

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_HEADER_LINES = 2


class _Family(Collector):
    def __init__(self, metric: Metric, label_sets: Iterable[dict[str, str]]) -> None:
        kind = "counter" if metric.is_counter else "gauge"
        self._own = prometheus_client.Metric(metric.name.removesuffix("_total"), metric.help, kind)
        self._own.samples = [Sample(metric.name, labels, 0) for labels in label_sets]

    def collect(self) -> list[prometheus_client.Metric]:
        return [self._own]


@cache
def _header(metric: Metric) -> bytes:
    return prometheus_client.generate_latest(_Family(metric, ()))


def _line_forms(column: Column, rows: list[Labels]) -> Iterable[tuple[Labels, bytes]]:
    """Each series' line, with a place for its value."""
    text = prometheus_client.generate_latest(_Family(column.metric, map(column.labels, rows)))
    lines = text.replace(b"%", b"%%").split(b"\n")[_HEADER_LINES:-1]
    return zip(rows, (line.rpartition(b" ")[0] + b" %r\n" for line in lines), strict=True)


class _Form(NamedTuple):
    rows: Sequence[Labels] = ()
    text: bytes = b""

    def for_rows_of(self, column: Column) -> "_Form":
        if column.rows == self.rows:
            return self
        ended = (line + b"\n" for line in self.text.split(b"\n"))
        lines = dict(zip(self.rows, ended, strict=False))
        lines.update(_line_forms(column, [row for row in column.rows if row not in lines]))
        return _Form(column.rows, b"".join(map(lines.__getitem__, column.rows)))


class PrometheusText:
    """It has each series named once and not at each scrape, as that is nearly all of the work."""

    def __init__(self) -> None:
        self._forms: dict[Hashable, _Form] = {}

    def render(self, snapshot: Snapshot) -> bytes:
        earlier, self._forms = self._forms, {}
        text: list[bytes] = []
        for metric, columns in snapshot.by_metric().items():
            text.append(_header(metric))
            for column in columns:
                key = metric, *column.shared.items()
                self._forms[key] = form = earlier.get(key, _Form()).for_rows_of(column)
                text.append(form.text % tuple(column.values()))
        return b"".join(text)
