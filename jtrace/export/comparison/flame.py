"""The differential flame graph of a comparison's page."""

from collections.abc import Iterator, Sequence

from jtrace.export.page.flame import FLAME_GRAPH_ASSETS, weight_data
from jtrace.export.page.markup import Section, tag
from jtrace.export.stack_choice import WHOLE_UNITS
from jtrace.model.compare.comparison import Comparison
from jtrace.model.compare.flame import FlameDifference, flame_difference
from jtrace.model.compare.rows import Pair
from jtrace.model.compare.samples import Side
from jtrace.model.text import printable


def _data(pair: Pair, difference: FlameDifference) -> dict[str, object]:
    scales = [WHOLE_UNITS.get(weight, 1) for weight in difference.weights for _side in "ab"]

    def scaled(amounts: Sequence[float]) -> list[float]:
        return [round(a * scale, 2) or 0 for a, scale in zip(amounts, scales, strict=True)]

    names: dict[str, int] = {}
    branches = [
        [names.setdefault(name, len(names)), caller, scaled(totals), scaled(own)]
        for name, caller, totals, own in difference.branches
    ]
    estimates_energy = bool(pair.a.energy and pair.a.energy.basis == "estimated")
    return {
        "weights": [
            weight_data(weight, estimates_energy=estimates_energy) | {"isEstimated": True}
            for weight in difference.weights
        ],
        "perSecond": pair.as_rates,
        "names": list(map(printable, names)),
        "branches": branches,
    }


def _source_words(side: Side) -> str:
    if side.are_blocks:
        return "its whole trace"
    if (runs := len(side.with_stacks.samples)) > 1:
        return f"the mean of {runs:,} runs"
    return "the median run" if side.stand_ins and not side.parts else "one run"


def sections(comparison: Comparison) -> Iterator[Section]:
    pair = comparison.pair
    if difference := flame_difference(pair):
        a, b = _source_words(pair.a), _source_words(pair.b)
        sources = f"Each side shows {a}" if a == b else f"A shows {a}, and B {b}"
        legend = (
            f"{sources}. Callers are above callees; the order is by name, not time. Colours are "
            "not tested, and in narrow frames they are mostly chance: see the table of functions."
        )
        body = [tag("div", class_="difference"), tag("p", legend, class_="legend")]
        assets = [*FLAME_GRAPH_ASSETS, "flame_difference.js"]
        yield Section("stacks", "Stacks", body, assets, _data(pair, difference))
