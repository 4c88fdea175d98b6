"""The timeline as bars: stays whose edges are known, and blurs in which the order is lost."""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from jtrace.model.meters import Slot


class Stay(NamedTuple):
    phase: str
    begin_ns: int
    end_ns: int
    lane: int
    """Stays in one lane do not overlap."""


def _lasted_throughout(slot: Slot, phase: str) -> bool:
    return slot.wall_ns[phase] >= slot.end_ns - slot.begin_ns


def stays(timeline: Sequence[Slot]) -> list[Stay]:
    """In the order of their beginnings. Occurrences that follow each other at once are one."""
    found: list[Stay] = []
    open_indexes: dict[str, int] = {}
    free_lanes: list[int] = []
    for slot in timeline:
        present = dict.fromkeys(p for p in slot.wall_ns if _lasted_throughout(slot, p))
        for phase, index in list(open_indexes.items()):
            if phase in present and found[index].end_ns == slot.begin_ns:
                found[index] = found[index]._replace(end_ns=slot.end_ns)
            else:
                heappush(free_lanes, found[open_indexes.pop(phase)].lane)
        for phase in (phase for phase in present if phase not in open_indexes):
            lane = heappop(free_lanes) if free_lanes else len(open_indexes)
            open_indexes[phase] = len(found)
            found.append(Stay(phase, slot.begin_ns, slot.end_ns, lane))
    return found


def blurs(timeline: Sequence[Slot]) -> list[Slot]:
    """Each has the phases that took only a part of it, the longest first."""
    found = []
    for slot in timeline:
        parts = [item for item in slot.wall_ns.items() if not _lasted_throughout(slot, item[0])]
        if parts:
            found.append(slot._replace(wall_ns=dict(sorted(parts, key=lambda part: -part[1]))))
    return found
