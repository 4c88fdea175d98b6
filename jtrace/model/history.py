"""Power and load over time, in bounded memory."""

from jtrace.model.attribute import Attribution
from jtrace.model.history_rows import Stretch
from jtrace.model.settings import Setup
from jtrace.model.tally import Basis
from jtrace.model.window import Window


class History:
    def __init__(self, setup: Setup, detail: int = 1) -> None:
        self._windows: list[tuple[int, int, int]] = []

    def add(self, window: Window, attribution: Attribution, cpu_ns: int) -> None:
        self._windows.append((window.start_ns, window.end_ns, cpu_ns))

    def stretches(self, basis: Basis | None, origin_ns: int) -> tuple[Stretch, ...]:
        return tuple(
            Stretch((start_ns - origin_ns) / 1e9, (end_ns - origin_ns) / 1e9, cpu_ns / 1e9, {})
            for start_ns, end_ns, cpu_ns in self._windows
        )
