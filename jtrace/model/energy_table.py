"""The machine's energy over a trace, and which basis the report can stand on."""

from collections import Counter

from jtrace.model.attribute import Attribution, Split
from jtrace.model.estimate import RANGE_FACTOR
from jtrace.model.report import DomainRow, Energy
from jtrace.model.settings import Setup
from jtrace.model.tally import Basis
from jtrace.model.window import Window

# With more of the trace than this unread, a measured total would mislead.
_MAX_UNREAD_SHARE = 0.01


def _parts_j(split: Split) -> tuple[float, float, float, float, float]:
    idle_j, target_j, others_j, unattributed_j = (part_uj / 1e6 for part_uj in split)
    return split.machine_uj / 1e6, idle_j, target_j, others_j, unattributed_j


class EnergyTable:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._measured = Split()
        self._estimated = Split()
        self._domain_uj: Counter[str] = Counter()
        self._unread_ns: Counter[str] = Counter()
        self._duration_ns = 0
        self._idle_unknown_ns = 0
        self._has_moved = False
        self.lost: Counter[str] = Counter(energy_resets=0, energy_readings=0)

    def add(self, window: Window, attribution: Attribution) -> None:
        self._measured = self._measured.plus(attribution.measured)
        self._estimated = self._estimated.plus(attribution.estimated)
        self._duration_ns += window.duration_ns
        self._has_moved = attribution.sensor_has_moved
        if not attribution.idle_is_known:
            self._idle_unknown_ns += window.duration_ns
        for reading in window.readings:
            self._domain_uj[reading.domain] += reading.energy_uj or 0
            if reading.was_reset:
                self.lost["energy_resets"] += 1
            elif reading.energy_uj is None:
                self.lost["energy_readings"] += 1
                self._unread_ns[reading.domain] += window.duration_ns

    def _is_whole(self, domain: str) -> bool:
        return self._unread_ns[domain] <= _MAX_UNREAD_SHARE * self._duration_ns

    @property
    def basis(self) -> Basis | None:
        """None where there are no joules to give."""
        if self._setup.energy == "off":
            return None
        if not all(self._is_whole(domain.name) for domain in self._setup.domains if domain.counted):
            return None
        if self._has_moved:
            return "measured"
        return "estimated" if self._setup.energy == "auto" else None

    def energy(self) -> Energy | None:
        if self._setup.energy == "off":
            return None
        if self.basis == "estimated":
            parts_j = _parts_j(self._estimated)
            range_j = parts_j[0] / RANGE_FACTOR, parts_j[0] * RANGE_FACTOR
            return Energy(
                "estimated", *parts_j, model=self._setup.power_model.name, range_j=range_j
            )
        domains = tuple(
            DomainRow(
                name,
                self._domain_uj[name] / 1e6 if self._has_moved and self._is_whole(name) else None,
                counted,
            )
            for name, _, counted in self._setup.domains
        )
        if self.basis is None:
            return Energy("measured", domains=domains)
        return Energy("measured", *_parts_j(self._measured), domains=domains)

    def notes(self) -> list[str]:
        notes = []
        if self.lost["energy_readings"]:
            outcome = "the joules leave that time out" if self.basis else "the joules are unknown"
            notes.append(
                f"For {max(self._unread_ns.values()) / 1e9:.1f} s an energy counter could not be "
                f"read, or went unread long enough to wrap unseen: {outcome}."
            )
        elif self._setup.domains and not self._has_moved:
            notes.append("The RAPL counters never moved, so they count as absent.")
        if self.lost["energy_resets"]:
            notes.append(
                "An energy counter jumped, as it does after a suspend. The joules leave out the "
                "interval of each jump, and so are too low."
            )
        if self.basis == "estimated":
            notes.append(
                f"Energy is not measured: it is estimated from CPU time by the model "
                f"{self._setup.power_model.name}. `jtrace doctor` says why."
            )
        elif self.basis == "measured" and self._idle_unknown_ns:
            notes.append(
                f"Idle power was unknown for {self._idle_unknown_ns / 1e9:.1f} s, as the machine "
                "had not been seen quiet. For that time the split is unknown too: the shares "
                "include idle, and so are upper bounds."
            )
        return notes
