"""Judging many rows at once, so that chance marks any of them in at most 1 comparison of 20.

Shared equally among hundreds of rows, that chance would leave too little to catch a slowdown of
the whole. So the headline rows have most of it, and the rest have theirs by their size.
Functions, which may be thousands, have a share of their own, so that they drown no phase or zone.
"""

from collections.abc import Collection, Mapping, Sequence

from jtrace.model.compare.function_names import SELF
from jtrace.model.compare.inference import weighted_holm
from jtrace.model.compare.rows import Pair, Row
from jtrace.model.compare.samples import FUNCTION, TOTAL

_HEADLINE_CHANCE = 0.04
_DETAIL_CHANCE = 0.01
_COST_WEIGHTS = {"cpu_s": 4.0, "wall_s": 1.0, "energy_j": 1.0, "gpu_energy_j": 1.0}
_OTHER_METRIC_WEIGHT = 0.25
_LEAST_SHARE = 0.01
_LEAST_FUNCTION_SHARE = 0.001
_ECHOES = {"energy_j": "cpu_s", "self_energy_j": "self_cpu_s"}

_Evidence = tuple[float, ...]


def _size(row: Row) -> float:
    """Of both sides together, which says nothing of their difference."""
    return (row.a or 0) + (row.b or 0)


def _evidence(row: Row) -> _Evidence:
    """Equal for rows that are one fact, as the total and the only process are."""
    return tuple(float(f"{value or 0:.7g}") for value in (row.p_value, row.a, row.b))


def _verdicts(weights: Mapping[_Evidence, float], chance: float) -> dict[_Evidence, bool]:
    p_values = [evidence[0] for evidence in weights]
    return dict(zip(weights, weighted_holm(p_values, list(weights.values()), chance), strict=True))


def _detail_weight(row: Row, whole: Row | None) -> float:
    share = _size(row) / max(_size(row), _size(whole)) if whole else 0
    least = _LEAST_FUNCTION_SHARE if row.key.scope == FUNCTION else _LEAST_SHARE
    weight = _COST_WEIGHTS.get(row.metric.removeprefix(SELF), _OTHER_METRIC_WEIGHT)
    return weight * max(share, least)


def judged(pair: Pair, rows: Sequence[Row], gated_metrics: Collection[str] = ()) -> list[Row]:
    """The headline rows are the total's gated metrics, or else its costs."""
    by_name = {(row.key, row.metric): row for row in rows}
    echoes = _ECHOES if pair.energy_follows_cpu else {}
    sources = [by_name.get((row.key, echoes.get(row.metric, row.metric)), row) for row in rows]
    headline_weights = {echoes.get(m, m): 1.0 for m in gated_metrics} or _COST_WEIGHTS
    headline: dict[_Evidence, float] = {}
    detail: dict[_Evidence, float] = {}
    functions: dict[_Evidence, float] = {}
    for row in (row for row in sources if row.p_value is not None and _size(row)):
        if row.key == TOTAL and row.metric in headline_weights:
            family, weight = headline, headline_weights[row.metric]
        else:
            family = functions if row.key.scope == FUNCTION else detail
            weight = _detail_weight(row, by_name.get((TOTAL, row.metric.removeprefix(SELF))))
        evidence = _evidence(row)
        family[evidence] = max(weight, family.get(evidence, 0))
    verdicts = _verdicts(headline, _HEADLINE_CHANCE)
    for family in (detail, functions):
        unjudged = {evidence: w for evidence, w in family.items() if evidence not in verdicts}
        verdicts |= _verdicts(unjudged, _DETAIL_CHANCE / (2 if functions else 1))
    return [
        row._replace(is_significant=verdicts.get(_evidence(source), False))
        if row.p_value is not None
        else row
        for row, source in zip(rows, sources, strict=True)
    ]
