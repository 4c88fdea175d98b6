"""Consecutive parts of one trace as samples."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from jtrace.model.report import Report
from jtrace.model.stacks import StackRow


def with_even_stacks(blocks: Sequence[Report]) -> Iterator[Report]:
    """Stack samples reach a window late, often after their process has gone.

    So what one stands for is taken from the whole trace, and not from its block.
    """
    events: Counter[tuple[str, str]] = Counter()
    cpu_s: defaultdict[tuple[str, str], float] = defaultdict(float)
    energy_j: defaultdict[tuple[str, str], float] = defaultdict(float)
    for row in (row for block in blocks for row in block.stacks if row.cpu_s is not None):
        group = row.phase, row.process
        events[group] += row.events
        cpu_s[group] += row.cpu_s or 0
        energy_j[group] += row.energy_j or 0

    def evened(rows: Sequence[StackRow]) -> Iterator[StackRow]:
        for row in rows:
            if row.cpu_s is None or not events[group := (row.phase, row.process)]:
                yield row
            elif share := row.events / events[group]:
                joules = None if row.energy_j is None else share * energy_j[group]
                yield row._replace(cpu_s=share * cpu_s[group], energy_j=joules)

    return (block._replace(stacks=tuple(evened(block.stacks))) for block in blocks)
