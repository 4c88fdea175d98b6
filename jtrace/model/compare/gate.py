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


def _obstacle(pair: Pair, metric: str, row: Row | None) -> str | None:
    if failed := [letter for letter, side in cautions.lettered(pair) if side.exit_code]:
        return f"the command of {' and '.join(failed)} failed; make it exit with 0"
    if broken := [name for name in pair.b.failed_parts if name not in pair.a.failed_parts]:
        return f"in B, {', '.join(broken)} failed; fix that first"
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
    return None


def verdict_on(pair: Pair, limit: Limit, row: Row | None) -> Verdict:
    """`row` is the total's, for that metric."""
    if obstacle := _obstacle(pair, limit.metric, row):
        return Verdict(limit, "unknown", obstacle)
    assert row
    change = "is 0 in A" if row.ratio is None else f"changed by {row.ratio - 1:+.1%}"
    reason = f"{limit.metric} {change}, which is {'' if row.is_significant else 'not '}significant"
    if row.is_significant and (row.b or 0) > (row.a or 0) * (1 + limit.share):
        return Verdict(limit, "regression", reason)
    if row.ratio_interval and (worst := row.ratio_interval[1] - 1) > limit.share:
        reason += f"; it may be as much as {worst:+.1%}, and more runs would tell"
    return Verdict(limit, "pass", reason)
