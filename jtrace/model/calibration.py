"""What a load sweep shows of a machine."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jtrace.model.estimate import PowerModel
from jtrace.model.settings import DEFAULT_SMT_WEIGHT

_SMT_WEIGHT_RANGE = (0.5, 1.0)
_MIN_CORE_WEIGHT = 0.05


class Hardware(NamedTuple):
    cpu_model: str | None
    cpus: int
    packages: int
    domains: tuple[str, ...]
    """Those that count."""


class Calibration(NamedTuple):
    host: str
    made_at: str
    hardware: Hardware
    idle_w: Mapping[str, float]
    """By domain."""
    sweep: tuple[tuple[float, float], ...]
    """Busy CPUs and the watts of all domains, from the least load up."""
    smt_weight: float | None = None
    core_weights: Mapping[str, float] = {}
    """These two are set only where they beat the defaults on windows that were held out."""

    def power_model(self) -> PowerModel:
        """For a machine with no sensor, such as a VM on this one: each CPU is an average one."""
        cpus, idle_w = self.hardware.cpus, sum(self.idle_w.values())
        busy_cpus, watts = self.sweep[-1]
        full_w = idle_w / cpus + max(0, watts - idle_w) / busy_cpus
        return PowerModel(f"calibrated/{self.host}", idle_w / cpus, full_w)


def _wins(fitted: float, default: float, held_out: float) -> bool:
    return abs(fitted - held_out) < abs(default - held_out)


def fit_smt_weight(rounds: Sequence[tuple[float, float]]) -> float | None:
    """Each of two rounds has the watts above idle for a busy CPU, alone and beside its sibling."""
    if any(alone_w <= 0 for alone_w, _ in rounds):
        return None
    fitted, held_out = (beside_w / alone_w for alone_w, beside_w in rounds)
    fitted = min(max(fitted, _SMT_WEIGHT_RANGE[0]), _SMT_WEIGHT_RANGE[1])
    return round(fitted, 3) if _wins(fitted, DEFAULT_SMT_WEIGHT, held_out) else None


def fit_core_weights(
    rounds: Sequence[Mapping[str, float]], defaults: Mapping[str, float]
) -> dict[str, float]:
    """Each of two rounds has the energy above idle for a unit of work, by kind of core."""
    if len(rounds[0]) < 2 or any(cost <= 0 for costs in rounds for cost in costs.values()):
        return {}
    fitted, held_out = ({k: cost / max(r.values()) for k, cost in r.items()} for r in rounds)

    def error(weights: Mapping[str, float]) -> float:
        return sum(abs(weights.get(kind, 1.0) - weight) for kind, weight in held_out.items())

    if error(fitted) >= error(defaults):
        return {}
    return {kind: round(max(weight, _MIN_CORE_WEIGHT), 3) for kind, weight in fitted.items()}
