"""Learning what a domain draws when nothing runs, from the quiet moments of a trace."""

from typing import NamedTuple

# Shorter samples show more of the counter's steps than of its power.
_MIN_SAMPLE_NS = 80_000_000
_SAMPLES_KEPT = 31
_QUIET_CPUS = 0.05
_QUIET_SHARE = 0.005


class IdleLearner(NamedTuple):
    quiet_watts: tuple[float, ...] = ()
    duration_ns: int = 0
    busy_ns: int = 0
    energy_uj: int = 0

    @property
    def watts(self) -> float | None:
        """None until the package has been seen quiet."""
        if not self.quiet_watts:
            return None
        return sorted(self.quiet_watts)[(len(self.quiet_watts) - 1) // 2]

    def after(self, duration_ns: int, busy_ns: int, energy_uj: int, cpus: int) -> "IdleLearner":
        duration_ns += self.duration_ns
        busy_ns += self.busy_ns
        energy_uj += self.energy_uj
        if duration_ns < _MIN_SAMPLE_NS:
            return IdleLearner(self.quiet_watts, duration_ns, busy_ns, energy_uj)
        if busy_ns / duration_ns > max(_QUIET_CPUS, _QUIET_SHARE * cpus):
            return IdleLearner(self.quiet_watts)
        return IdleLearner((*self.quiet_watts, energy_uj * 1000 / duration_ns)[-_SAMPLES_KEPT:])
