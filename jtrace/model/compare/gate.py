"""Passing or failing a change, for continuous integration."""

from typing import Literal, NamedTuple

from jtrace.model.compare import cautions
from jtrace.model.compare.rows import Pair, Row


class Limit(NamedTuple):
    metric: str
    share: float
    """By which B's total may exceed A's."""

    def __str__(self) -> str:
        return f"{self.metric}={100 * self.share:g}%"


class Verdict(NamedTuple):
    limit: Limit
    outcome: Literal["pass", "regression", "unknown"]
    reason: str


def _idle_decides(pair: Pair, limit: Limit, row: Row) -> bool:
    """Whether one idle figure for both might put B on the other side of the limit."""
    a_w, b_w = (side.energy.idle_w or 0 if side.energy else 0 for side in (pair.a, pair.b))
    wall_s = max(sample.wall_s for side in (pair.a, pair.b) for sample in side.samples)
    margin_j = (row.b or 0) - (row.a or 0) * (1 + limit.share)
    return abs(margin_j) <= abs(a_w - b_w) * (1 if pair.as_rates else wall_s)


def _obstacle(pair: Pair, limit: Limit, row: Row | None) -> str | None:
    metric = limit.metric
    if failed := [letter for letter, side in cautions.lettered(pair) if side.exit_code]:
        return f"the command of {' and '.join(failed)} failed; make it exit with 0"
    if broken := [name for name in pair.b.failed_parts if name not in pair.a.failed_parts]:
        return f"in B, {', '.join(broken)} failed; fix that first"
    if not pair.as_rates and (pair.a.has_gaps or pair.b.has_gaps):
        return "a damaged recording has only a part of the totals; add --as rates"
    if metric == "wall_s" and pair.as_rates:
        return "rates have no wall_s; choose another metric, or add --as totals"
    means = (row.a, row.b) if row else (None, None)
    if unknown := [letter for letter, mean in zip("AB", means, strict=True) if mean is None]:
        return f"{metric} is null in {' and '.join(unknown)}; choose a metric that both have"
    if metric == "energy_j" and not pair.has_one_energy_basis:
        return f"the energy bases differ: {cautions.energy_bases(pair)}; trace both in one way"
    if row and row.p_value is None:
        lack = cautions.too_few_samples(pair) or f"too few have a {metric}"
        return f"too few runs: {lack}; {cautions.more_samples_remedy(pair)}"
    gap = cautions.idle_gap(pair) if metric == "energy_j" else None
    if gap and row and _idle_decides(pair, limit, row):
        return f"the {gap}; trace both with one --idle-watts, or after `jtrace calibrate`"
    return None


def verdict_on(pair: Pair, limit: Limit, row: Row | None) -> Verdict:
    """`row` is the total's, for that metric."""
    if obstacle := _obstacle(pair, limit, row):
        return Verdict(limit, "unknown", obstacle)
    assert row
    change = "is 0 in A" if row.ratio is None else f"changed by {row.ratio - 1:+.1%}"
    reason = f"{limit.metric} {change}, which is {'' if row.is_significant else 'not '}significant"
    if row.is_significant and (row.b or 0) > (row.a or 0) * (1 + limit.share):
        return Verdict(limit, "regression", reason)
    if row.ratio_interval and (worst := row.ratio_interval[1] - 1) > limit.share:
        reason += f"; it may be as much as {worst:+.1%}, and more runs would tell"
    return Verdict(limit, "pass", reason)
