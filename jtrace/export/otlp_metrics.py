"""A snapshot of the totals as OpenTelemetry's metrics, under the same names."""

from collections.abc import Iterator
from itertools import repeat

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from jtrace import __version__
from jtrace.model.totals.metrics import Column, Metric, Snapshot


def _points(column: Column, snapshot: Snapshot) -> Iterator[export.NumberDataPoint]:
    births_ns = column.born_ns or repeat(snapshot.start_ns)
    for row, value, born_ns in zip(column.rows, column.values(), births_ns, strict=False):
        start_ns = min(born_ns, snapshot.end_ns)
        yield export.NumberDataPoint(column.labels(row), start_ns, snapshot.end_ns, value)


def _metric(metric: Metric, data: list[export.NumberDataPoint]) -> export.Metric:
    return export.Metric(
        metric.name,
        metric.help,
        metric.unit,
        export.Sum(data, export.AggregationTemporality.CUMULATIVE, is_monotonic=True)
        if metric.is_counter
        else export.Gauge(data),
    )


def metrics_data(snapshot: Snapshot, resource: Resource) -> export.MetricsData:
    """Not through the SDK's instruments, which never forget a series, nor know when one began."""
    metrics = [
        _metric(metric, [point for column in columns for point in _points(column, snapshot)])
        for metric, columns in snapshot.by_metric().items()
    ]
    scope = export.ScopeMetrics(InstrumentationScope("jtrace", __version__), metrics, "")
    return export.MetricsData([export.ResourceMetrics(resource, [scope], "")])
