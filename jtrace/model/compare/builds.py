"""Two builds of a suite as a pair: a row for each executable, and a total over those they share."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from jtrace.model.compare.samples import EXECUTABLE, TOTAL, Key, Sample, Side, joined
from jtrace.model.settings import Host


class Executable(NamedTuple):
    samples: tuple[Sample, ...]
    """Each has only a total."""
    host: Host | None
    has_passed: bool


Build = Mapping[str, Executable]


def passed_names(build: Build) -> set[str]:
    return {name for name, executable in build.items() if executable.has_passed}


def _round(parts: Sequence[Sample]) -> Sample:
    """One run of each executable."""
    metrics = dict.fromkeys(metric for part in parts for metric in part.figures[TOTAL])
    total = {m: joined(m, [part.figures[TOTAL].get(m) for part in parts]) for m in metrics}
    return parts[0]._replace(
        figures={TOTAL: total},
        energy=parts[0].energy if len({part.energy for part in parts}) == 1 else None,
    )


def build_side(build: Build, label: str, totalled: Collection[str]) -> Side:
    """The total has as many runs as the executable with the fewest."""
    chosen = [executable for name, executable in build.items() if name in totalled]
    rounds = zip(*(executable.samples for executable in chosen), strict=False)
    passed = {name: each for name, each in build.items() if each.has_passed}
    return Side(
        label,
        tuple(map(_round, rounds)),
        chosen[0].host,
        parts={Key(EXECUTABLE, (name,)): Side(name, each.samples) for name, each in passed.items()},
        failed_parts=tuple(name for name in build if name not in passed),
    )
