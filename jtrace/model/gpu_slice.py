"""One GPU's energy in a part of one window, shared out."""

from collections.abc import Mapping
from typing import NamedTuple

from jtrace.model.accounts import Account


class GpuSlice(NamedTuple):
    uuid: str
    begin_ns: int
    end_ns: int
    wall_ns_by_phase: Mapping[str, int]
    warm_up: bool
    board_uj: int | None = None
    """None if it is lost for good."""
    idle_uj: int = 0
    charges: tuple[tuple[Account, int], ...] = ()
    """The target's microjoules. The accounts have no usage."""
    others_uj: int = 0
    unattributed_uj: int = 0
    draw_ns: int = 0
    """The time between the two readings that it lies within."""
    is_integrated: bool = False
    was_reset: bool = False
    is_idle_known: bool = True
    has_others: bool = False
    surely_shared_phases: frozenset[str] = frozenset()
    """Those that lasted through all of the time in which others' use may have been."""

    @property
    def target_uj(self) -> int:
        return sum(energy_uj for _, energy_uj in self.charges)
