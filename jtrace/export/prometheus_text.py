"""Snapshots of the totals in Prometheus's text format, and in OpenMetrics."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import prometheus_client
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from jtrace.model.totals.metrics import Column, Labels, Metric, Snapshot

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


def _start_times(counter: Metric) -> Metric:
    name = counter.name.removesuffix("_total") + "_created"
    return Metric(name, "s", f"The Unix time at which each series of {counter.name} was 0.")


def _label_texts(column: Column, rows: list[Labels]) -> Iterable[tuple[Labels, bytes]]:
    """Each series' labels as they are written, with percent signs doubled for a template."""
    text = prometheus_client.generate_latest(_Family(column.metric, map(column.labels, rows)))
    lines = text.replace(b"%", b"%%").split(b"\n")[_HEADER_LINES:-1]
    start = len(column.metric.name)
    return zip(rows, (line[start:].rpartition(b" ")[0] for line in lines), strict=True)


class _Form(NamedTuple):
    """The labels of a column's series, a line for each."""

    rows: Sequence[Labels] = ()
    text: bytes = b""

    def for_rows_of(self, column: Column) -> "_Form":
        if column.rows == self.rows:
            return self
        labels = dict(zip(self.rows, self.text.split(b"\n"), strict=False))
        labels.update(_label_texts(column, [row for row in column.rows if row not in labels]))
        return _Form(column.rows, b"\n".join(map(labels.__getitem__, column.rows)))

    def filled(self, metric: Metric, values: Iterable[float], number: bytes = b"%r") -> bytes:
        name, end = metric.name.encode(), b" %s\n" % number
        return (name + self.text.replace(b"\n", end + name) + end) % tuple(values)

    def start_times(self, column: Column, snapshot: Snapshot) -> bytes:
        born_ns = column.born_ns or [snapshot.start_ns] * len(column.rows)
        return self.filled(_start_times(column.metric), (ns / 1e9 for ns in born_ns), b"%.3f")


class PrometheusText:
    """A writer of the classic format, in which counters' start times are gauges of their own.

    It has each series named once and not at each scrape, as that is nearly all of the work.
    """

    content_type = "text/plain; version=0.0.4; charset=utf-8"
    _ending = b""

    def __init__(self) -> None:
        self._forms: dict[Hashable, _Form] = {}

    def _family(
        self, metric: Metric, columns: Sequence[tuple[Column, _Form]], snapshot: Snapshot
    ) -> Iterator[bytes]:
        yield _header(metric)
        yield from (form.filled(metric, column.values()) for column, form in columns)
        if metric.is_counter:
            yield _header(_start_times(metric))
            yield from (form.start_times(column, snapshot) for column, form in columns)

    def render(self, snapshot: Snapshot) -> bytes:
        earlier, self._forms = self._forms, {}
        text: list[bytes] = []
        for metric, columns in snapshot.by_metric().items():
            with_forms = []
            for column in columns:
                key = metric, *column.shared.items()
                self._forms[key] = form = earlier.get(key, _Form()).for_rows_of(column)
                with_forms.append((column, form))
            text += self._family(metric, with_forms, snapshot)
        return b"".join([*text, self._ending])


class OpenMetricsText(PrometheusText):
    """A writer of OpenMetrics, in which each counter's start time follows its value."""

    content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8"
    _ending = b"# EOF\n"

    def _family(
        self, metric: Metric, columns: Sequence[tuple[Column, _Form]], snapshot: Snapshot
    ) -> Iterator[bytes]:
        name = metric.name.encode()
        yield _header(metric).replace(name, name.removesuffix(b"_total"))
        for column, form in columns:
            values = form.filled(metric, column.values())
            if metric.is_counter:
                starts = form.start_times(column, snapshot)
                for lines in zip(values.split(b"\n")[:-1], starts.split(b"\n"), strict=False):
                    yield b"%s\n%s\n" % lines
            else:
                yield values
