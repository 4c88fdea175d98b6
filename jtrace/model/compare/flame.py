"""Both sides' stacks in one tree, as a differential flame graph draws them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jtrace.model.compare.rows import Pair
from jtrace.model.compare.samples import Side
from jtrace.model.stacks import CPU_WEIGHT, ENERGY_WEIGHT
from jtrace.model.window import START_PHASE

_LEAST_SHARE = 1e-4
_NAMED_PROCESSES = 3


class Branch(NamedTuple):
    name: str
    caller: int | None
    """Its place in the list."""
    totals: list[float]
    """A's and then B's, for each weight in turn."""
    own: list[float]
    """The part of those that is in no callee."""


class FlameDifference(NamedTuple):
    weights: list[str]
    branches: list[Branch]
    """Callers come before their callees. Figures are for one run, or for one second."""


def _weights(pair: Pair) -> list[str]:
    assert pair.a.sampling
    assert pair.b.sampling
    events = [event for event in pair.a.sampling.events[1:] if event in pair.b.sampling.events[1:]]
    shows_energy = pair.has_one_energy_basis and not pair.energy_follows_cpu
    return [*[ENERGY_WEIGHT] * shows_energy, CPU_WEIGHT, *events]


def _renamed_processes(pair: Pair) -> dict[str, str]:
    """`./old` and `./new` must meet. So the processes that only one side has become one."""
    a, b = ({row.process for s in side.samples for row in s.stacks} for side in (pair.a, pair.b))
    if not (a - b and b - a):
        return {}
    listed = (
        ", ".join(sorted(own)[:_NAMED_PROCESSES]) + ", …" * (len(own) > _NAMED_PROCESSES)
        for own in (a - b, b - a)
    )
    return dict.fromkeys(a ^ b, " → ".join(listed))


def _divisor(side: Side, *, as_rates: bool) -> float:
    return (sum(sample.wall_s for sample in side.samples) if as_rates else len(side.samples)) or 1


def _amounts_by_path(pair: Pair, weights: Sequence[str]) -> dict[tuple[str, ...], list[float]]:
    sides, renamed = (pair.a, pair.b), _renamed_processes(pair)
    rows = [[row for sample in side.samples for row in sample.stacks] for side in sides]
    by_phase = any(row.phase != START_PHASE for each in rows for row in each)
    found: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0] * 2 * len(weights))
    for number, side in enumerate(sides):
        divisor = _divisor(side, as_rates=pair.as_rates)
        for row in rows[number]:
            top = *[row.phase] * by_phase, renamed.get(row.process, row.process)
            amounts = found[(*top, *(frame.name for frame in row.frames))]
            for index, weight in enumerate(weights):
                amounts[2 * index + number] += row.amount(weight) / divisor
    return found


def _grown(amounts_by_path: dict[tuple[str, ...], list[float]], size: int) -> list[Branch]:
    branches = [Branch("all", None, [0.0] * size, [0.0] * size)]
    places: dict[tuple[int, str], int] = {}
    for path, amounts in sorted(amounts_by_path.items()):
        place = 0
        for name in path:
            caller, place = place, places.setdefault((place, name), len(branches))
            if place == len(branches):
                branches.append(Branch(name, caller, [0.0] * size, [0.0] * size))
        branches[place].own[:] = branches[place].totals[:] = amounts
    for branch in reversed(branches):
        if branch.caller is not None:
            totals = branches[branch.caller].totals
            totals[:] = map(sum, zip(totals, branch.totals, strict=True))
    return branches


def _without_slivers(branches: Sequence[Branch]) -> Iterator[Branch]:
    """Many runs bring ever more stacks that were seen once. Their callers still count them."""
    least = [_LEAST_SHARE * total for total in branches[0].totals]
    places: dict[int | None, int] = {}
    for place, branch in enumerate(branches):
        if not place or any(map(float.__gt__, branch.totals, least)):
            places[place] = len(places)
            yield branch._replace(caller=places.get(branch.caller))


def flame_difference(pair: Pair) -> FlameDifference | None:
    """None unless both sides have stacks."""
    pair = pair.with_stacks
    if not (pair.a.sampling and pair.b.sampling and pair.a.samples and pair.b.samples):
        return None
    weights = _weights(pair)
    branches = _grown(_amounts_by_path(pair, weights), 2 * len(weights))
    return FlameDifference(weights, list(_without_slivers(branches)))
