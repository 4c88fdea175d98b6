"""Deltas of an energy counter that wraps, and is sometimes reset or unreadable."""

from jtrace.model.window import EnergyReading

# No domain draws this much, so a larger step is a reset.
MAX_PLAUSIBLE_WATTS = 2000
# No real counter wraps twice in this time: the smallest range, 65 kJ, lasts 32 s at the most power.
_SAFE_GAP_S = 5.0
# A failed read costs nothing if a good one follows within this time.
_PATIENCE_S = 1.0


class WrappingCounter:
    def __init__(self, domain: str, range_uj: int | None) -> None:
        self._domain = domain
        self._range_uj = range_uj
        self._last: tuple[int, int] | None = None
        self._has_started = False

    @property
    def shortest_wrap_s(self) -> float:
        return self._range_uj / 1e6 / MAX_PLAUSIBLE_WATTS if self._range_uj else float("inf")

    def advance(self, value_uj: int | None, now_ns: int) -> EnergyReading:
        """`value_uj` is None if the counter could not be read."""
        has_started, self._has_started = self._has_started, True
        if self._last is None:
            self._last = None if value_uj is None else (value_uj, now_ns)
            return EnergyReading(self._domain, None if has_started else 0)

        last_uj, last_ns = self._last
        gap_s = (now_ns - last_ns) / 1e9
        if value_uj is None:
            if gap_s < _PATIENCE_S:
                return EnergyReading(self._domain, 0)
            self._last = None
            return EnergyReading(self._domain, None)

        self._last = value_uj, now_ns
        if gap_s > max(_SAFE_GAP_S, self.shortest_wrap_s):
            return EnergyReading(self._domain, None)
        delta_uj = value_uj - last_uj
        if delta_uj < 0:
            delta_uj += self._range_uj or 0
        if not 0 <= delta_uj <= MAX_PLAUSIBLE_WATTS * (gap_s + 1) * 1e6:
            return EnergyReading(self._domain, None, was_reset=True)
        return EnergyReading(self._domain, delta_uj)
