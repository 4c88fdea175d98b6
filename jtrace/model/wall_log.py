"""The wall meter's running total over a trace, to be cut into slices afterwards."""

from collections.abc import Iterable

from jtrace.model.meters import WALL_KINDS
from jtrace.model.power_curve import Line, PowerCurve
from jtrace.model.series import Series
from jtrace.model.window import Window


class WallLog:
    def __init__(self) -> None:
        self.energy_uj = Series()
        """Empty if no wall meter was named."""
        self._curve: PowerCurve | None = None

    def add(self, window: Window) -> None:
        for news in () if window.warm_up else window.meters:
            if news.meter.kind in WALL_KINDS:
                if self._curve is None:
                    self._curve = PowerCurve(news.meter, window.start_ns)
                    self.energy_uj.add(window.start_ns, 0)
                self._add_lines(self._curve.extend(news))

    def _add_lines(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self.energy_uj.add_growth(line.begin_ns, None)  # ignored unless there was a gap
            begin_ns = self.energy_uj.times_ns[-1]
            if begin_ns < line.end_ns:
                drawn_uj = round(line.joules(begin_ns, line.end_ns) * 1e6)
                self.energy_uj.add_growth(line.end_ns, drawn_uj)

    def end_at(self, end_ns: int) -> None:
        if self._curve:
            self._add_lines(self._curve.tail(end_ns))
            self.energy_uj.add_growth(end_ns, None)
