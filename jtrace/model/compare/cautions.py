"""What else, beside the program, may have made two sides differ."""

from collections.abc import Iterator

from jtrace.model.compare.one_idle import depends_on_idle
from jtrace.model.compare.repeats import crowding_warnings, scatter_warnings
from jtrace.model.compare.rows import Pair, Row, samples_needed
from jtrace.model.compare.samples import FUNCTION, Side
from jtrace.model.settings import Host
from jtrace.model.stacks import CUT_SHORT

_MACHINE_FACTS = {
    "name": "host",
    "cpu_model": "processor",
    "machine": "architecture",
    "cpus": "CPUs",
    "kernel": "kernel",
}
_NOTABLE_CUT_SHARE = 0.1


def lettered(pair: Pair) -> tuple[tuple[str, Side], tuple[str, Side]]:
    return ("A", pair.a), ("B", pair.b)


def count_words(side: Side) -> str:
    count = len(side.samples)
    return f"{count:,} {'block' if side.are_blocks else 'run'}{'s' * (count != 1)}"


def too_few_samples(pair: Pair) -> str | None:
    lacks = [
        f"{letter} has {count_words(side)} of the {samples_needed(side)} needed"
        for letter, side in lettered(pair)
        if len(side.samples) < samples_needed(side)
    ]
    return ", and ".join(lacks) or None


def more_samples_remedy(pair: Pair) -> str:
    if pair.a.parts or pair.b.parts:
        return "use `jtrace suite --repeat 10`"
    if pair.as_rates:
        return "compare recordings (-o) of at least several seconds"
    return "use `jtrace compare --run` or `jtrace run --repeat 10`"


def energy_bases(pair: Pair) -> str:
    return ", and ".join(
        f"{letter}'s is {side.energy.meaning if side.energy else 'unknown'}"
        for letter, side in lettered(pair)
    )


def _host_warnings(a: Host, b: Host) -> Iterator[str]:
    facts = ((what, getattr(a, field), getattr(b, field)) for field, what in _MACHINE_FACTS.items())
    if gaps := [f"{what} {x} against {y}" for what, x, y in facts if x and y and x != y]:
        yield f"The machines differ: {'; '.join(gaps)}."
    if a.governor and b.governor and a.governor != b.governor:
        yield f"The CPU frequency governors differ: {a.governor} against {b.governor}."
    if a.power_source and b.power_source and a.power_source != b.power_source:
        yield (
            f"A ran on {a.power_source} and B on {b.power_source}, which changes clock rates and "
            "power limits."
        )


def _starts_s(side: Side) -> list[float]:
    return [sample.started_at_s for sample in side.samples if sample.started_at_s is not None]


def _drift_warning(pair: Pair) -> str | None:
    effect = "so drift of the machine between them reads as a change, and may be marked significant"
    a_s, b_s = _starts_s(pair.a), _starts_s(pair.b)
    if pair.took_turns or (a_s and b_s and min(a_s) < max(b_s) and min(b_s) < max(a_s)):
        return None
    if pair.as_rates:
        return f"A and B are from different times, {effect}. So does a change of load."
    fact = "A and B did not run" if a_s and b_s else "Nothing shows that A and B ran"
    turns = "One `jtrace suite --repeat`" if pair.a.parts else "`jtrace compare --run`"
    return f"{fact} interleaved, {effect}. {turns} takes turns, which cancels that."


def idle_gap(pair: Pair) -> str | None:
    """In words, if the two could not be put on one figure."""
    a, b = pair.a.energy, pair.b.energy
    if not (a and b and depends_on_idle(a) and a.idle_w != b.idle_w):
        return None
    first, second = ("unknown" if t.idle_w is None else f"{t.idle_w:.2f} W" for t in (a, b))
    return f"idle figures differ ({first} against {second})"


def _energy_warnings(pair: Pair) -> Iterator[str]:
    a, b = pair.a.energy, pair.b.energy
    if (a or b) and not pair.has_one_energy_basis:
        yield f"Energy is not compared, as its bases differ: {energy_bases(pair)}."
    elif gap := idle_gap(pair):
        yield f"The sides' {gap}, and each keeps its own, which moves energy_j."


def _sampling_words(side: Side) -> str:
    if not side.sampling:
        return "no stacks"
    return f"{', '.join(side.sampling.events)} at {side.sampling.frequency_hz:,} Hz"


def _sampling_warnings(pair: Pair) -> Iterator[str]:
    if pair.a.sampling != pair.b.sampling:
        is_traced = not (pair.a.parts or pair.b.parts)  # a suite samples in a run apart
        yield (
            f"The sampling differs: {_sampling_words(pair.a)} against {_sampling_words(pair.b)}."
            + " It costs the program some time." * is_traced
            + " Functions are not compared." * (not (pair.a.sampling and pair.b.sampling))
        )


def warnings_of(pair: Pair) -> Iterator[str]:
    for letter, side in lettered(pair):
        if side.exit_code:
            yield f"{letter} failed, with exit code {side.exit_code}: it may have done less work."
        if side.failed_parts:
            yield f"In {letter}, these failed, and are left out: {', '.join(side.failed_parts)}."
    if lack := too_few_samples(pair):
        yield f"Change cannot be told from noise: {lack}; {more_samples_remedy(pair)}."
    if pair.a.host and pair.b.host:
        yield from _host_warnings(pair.a.host, pair.b.host)
    if drift := _drift_warning(pair):
        yield drift
    yield from _energy_warnings(pair)
    yield from _sampling_warnings(pair)
    for letter, side in lettered(pair):
        if not side.are_blocks:
            yield from (f"{letter}: {warning}" for warning in scatter_warnings(side))
    yield from crowding_warnings(pair.a, pair.b)


def _cut_share(side: Side) -> float:
    rows = [row for sample in side.with_stacks.samples for row in sample.stacks]
    cut_s = sum(row.cpu_s or 0 for row in rows if row.frames[0] == CUT_SHORT)
    return cut_s and cut_s / sum(row.cpu_s or 0 for row in rows)


def _function_notes(pair: Pair) -> Iterator[str]:
    if not (pair.a.sampling and pair.b.sampling):
        return
    if pair.a.parts or pair.b.parts:
        yield "Functions are from one sampled run of each executable, so they are not tested."
    if max(shares := (_cut_share(pair.a), _cut_share(pair.b))) >= _NOTABLE_CUT_SHARE:
        yield (
            f"Missing frame pointers cut stacks short, {shares[0]:.0%} in A and {shares[1]:.0%} in "
            "B, so trust only the functions' self figures. Build with -fno-omit-frame-pointer."
        )


def notes_of(pair: Pair) -> Iterator[str]:
    a, b = pair.a.energy, pair.b.energy
    if pair.as_rates:
        yield "Figures are rates: each is per second of its trace, except the peak RSS."
    if pair.a.parts and pair.b.parts and pair.a.parts.keys() != pair.b.parts.keys():
        yield "The total covers only the executables that passed in both builds."
    yield from _function_notes(pair)
    if pair.energy_follows_cpu:
        yield "Energy is estimated from CPU time, so it shows nothing beyond cpu_s."
    elif a and b and pair.has_one_energy_basis:
        if a.basis == "estimated":
            yield "Energy is estimated from time, so it shows nothing beyond cpu_s and wall_s."
        elif depends_on_idle(a) and a.idle_w == b.idle_w:
            yield (
                "Idle power is unknown on both sides, so their joules may include it."
                if a.idle_w is None
                else f"Both sides use one idle figure, {a.idle_w:.2f} W."
            )
    for letter, side in lettered(pair):
        if side.energy and side.energy.basis == "measured" and _is_rough(side, "energy_j"):
            yield (
                f"{letter}'s joules were split with another idle figure, and are adjusted (~). "
                "Recordings are split again exactly."
            )
        yield from (f"{letter}: {note}" for note in side.damage_notes)
        if kinds := [kind for kind, count in side.lost.items() if count]:
            yield f"In {letter}, some data was dropped or merged ({', '.join(kinds)})."


def _is_rough(side: Side, metric: str) -> bool:
    return any(metric in sample.rough_metrics for sample in side.samples)


def is_rough(side: Side, row: Row) -> bool:
    """Whether that side's figure is estimated, scaled or sampled."""
    return row.key.scope == FUNCTION or _is_rough(side, row.metric)
