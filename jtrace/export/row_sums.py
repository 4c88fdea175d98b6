"""Keeping a table short, and its sum whole."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from jtrace.model.report import Metrics


class _HasMetrics(Protocol):
    @property
    def metrics(self) -> Metrics: ...


_Row = TypeVar("_Row", bound=_HasMetrics)


def known_sum(values: Iterable[float | None]) -> float | None:
    known = list(values)
    return None if None in known else sum(value or 0 for value in known)


def _whole_sum(values: Iterable[int | None]) -> int | None:
    total = known_sum(values)
    return None if total is None else int(total)


def sum_metrics(parts: Sequence[Metrics]) -> Metrics:
    return Metrics(
        cpu_s=sum(part.cpu_s for part in parts),
        energy_j=known_sum(part.energy_j for part in parts),
        gpu_energy_j=known_sum(part.gpu_energy_j for part in parts),
        page_faults=sum(part.page_faults for part in parts),
        context_switches=sum(part.context_switches for part in parts),
        peak_rss_bytes=max(part.peak_rss_bytes or 0 for part in parts) or None,
        read_bytes=_whole_sum(part.read_bytes for part in parts),
        write_bytes=_whole_sum(part.write_bytes for part in parts),
        counters={
            name: _whole_sum(part.counters[name] for part in parts) for name in parts[0].counters
        },
        counter_coverage={name: 0 for part in parts for name in part.counter_coverage},
    )


def costliest(rows: Sequence[_Row], limit: int | None) -> tuple[list[_Row], list[_Row]]:
    """Those to show and the rest, each in their order. The rest is never a single row."""
    if limit is None or len(rows) <= limit + 1:
        return list(rows), []
    costs = [(-(row.metrics.gpu_energy_j or 0), -row.metrics.cpu_s) for row in rows]
    kept = set(sorted(range(len(rows)), key=costs.__getitem__)[:limit])
    rest = [row for index, row in enumerate(rows) if index not in kept]
    return [rows[index] for index in sorted(kept)], rest
