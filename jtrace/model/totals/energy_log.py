"""What `serve` says in its log about energy."""

from collections.abc import Iterator

from jtrace.model.attribute import MAX_WAIT_NS
from jtrace.model.energy_table import EnergyTable
from jtrace.model.idle import IDLE_REMEDY
from jtrace.model.settings import Setup
from jtrace.model.step import Step
from jtrace.model.window import Window


class _Trouble:
    """A state that is told as it begins, and with its length as it ends."""

    def __init__(self, beginning: str, ending: str, shortest_ns: int = 0) -> None:
        self._beginning = beginning
        self._ending = ending
        self._shortest_ns = shortest_ns
        self._lasted_ns = 0

    def add(self, window: Window, *, holds: bool) -> Iterator[str]:
        was_told = self._lasted_ns > self._shortest_ns
        if holds:
            self._lasted_ns += window.duration_ns
        is_told = self._lasted_ns > self._shortest_ns
        if is_told and not was_told:
            yield self._beginning
        if window.is_last or not holds:
            if is_told:
                yield f"{self._ending} for {self._lasted_ns / 1e9:.1f} s."
            self._lasted_ns = 0


class EnergyLog:
    """A report's notes tell how long a state lasted. A log can tell that only once it is over."""

    def __init__(self, setup: Setup) -> None:
        self._first_interval: EnergyTable | None = EnergyTable(setup)
        self._is_idle_unknown = False
        self._unknown_idle = _Trouble(
            "Idle power is unknown until the load pauses or varies. Until then the shares include "
            f"idle, and so are upper bounds. {IDLE_REMEDY}",
            "Idle power was unknown",
        )
        self._silences = {
            domain.name: _Trouble(
                f"The counter of {domain.name} cannot be read, or stands still.",
                f"The counter of {domain.name} gave no joules",
                MAX_WAIT_NS,
            )
            for domain in setup.domains
            if domain.counted
        }

    def add(self, step: Step) -> list[str]:
        """Returns the lines that are due."""
        window, attribution, _ = step
        lines = []
        if table := self._first_interval:
            table.add(window, attribution)
            if step.ends_interval:
                lines, self._first_interval = table.lasting_notes(), None
        if attribution.idle:
            self._is_idle_unknown = any(i.source == "unknown" for i in attribution.idle.values())
        lines += self._unknown_idle.add(window, holds=self._is_idle_unknown)
        for domain, energy_uj, _ in window.readings:
            if silence := self._silences.get(domain):
                has_stopped = energy_uj == 0 and domain in attribution.moved_domains
                lines += silence.add(window, holds=energy_uj is None or has_stopped)
        return lines
