"""The machine's energy over a trace, and which basis the report can stand on."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import get_args

from jtrace.model.attribute import Attribution, Split
from jtrace.model.estimate import RANGE_FACTOR
from jtrace.model.idle import IDLE_REMEDY, Idle, IdleSource
from jtrace.model.report import DomainRow, Energy
from jtrace.model.settings import Domain, Setup
from jtrace.model.tally import Basis
from jtrace.model.weights import split_event
from jtrace.model.window import Window

# With more of the trace than this unread, a measured total would mislead.
_MAX_UNREAD_SHARE = 0.01
# No working counter stands still for this long.
_STILL_LIMIT_NS = 500_000_000


def _least_sure(idles: Iterable[Idle]) -> IdleSource:
    return max((idle.source for idle in idles), key=get_args(IdleSource).index)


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
        self._idle: dict[str, Idle] = {}
        self._ns_by_idle_source: Counter[IdleSource] = Counter()
        self._shared_idle_uj = 0, 0
        self._still_ns = self._longest_still_ns = 0
        self._has_moved = False
        self._moved_domains: frozenset[str] = frozenset()
        self._still_ns_by_domain: Counter[str] = Counter()
        self.lost: Counter[str] = Counter(energy_resets=0, energy_readings=0)

    def add(self, window: Window, attribution: Attribution) -> None:
        self._measured = self._measured.plus(attribution.measured)
        self._estimated = self._estimated.plus(attribution.estimated)
        self._duration_ns += window.duration_ns
        self._has_moved = attribution.sensor_has_moved
        self._moved_domains = attribution.moved_domains
        self._shared_idle_uj = (
            self._shared_idle_uj[0] + attribution.shared_idle_uj[0],
            self._shared_idle_uj[1] + attribution.shared_idle_uj[1],
        )
        self._idle.update(attribution.idle)
        if attribution.idle:
            self._ns_by_idle_source[_least_sure(attribution.idle.values())] += window.duration_ns
            self._longest_still_ns = max(self._longest_still_ns, self._still_ns)
            self._still_ns = 0
        elif all(reading.energy_uj == 0 for reading in window.readings):
            self._still_ns += window.duration_ns
        for reading in window.readings:
            self._domain_uj[reading.domain] += reading.energy_uj or 0
            still_ns = self._still_ns_by_domain[reading.domain] + window.duration_ns
            self._still_ns_by_domain[reading.domain] = 0 if reading.energy_uj else still_ns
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
            has_stopped = not self._measured.machine_uj and self._duration_ns >= _STILL_LIMIT_NS
            return None if has_stopped else "measured"
        return "estimated" if self._setup.energy == "auto" else None

    def energy(self) -> Energy | None:
        if self._setup.energy == "off":
            return None
        rules = self._setup.split
        energy = self._joules()._replace(
            calibration=rules.calibration_path, carbon_g_per_kwh=rules.options.carbon_g_per_kwh
        )
        if self.basis and rules.options.idle == "share":
            shared_uj = self._shared_idle_uj[self.basis == "estimated"]
            energy = energy._replace(shared_idle_j=shared_uj / 1e6)
        if self.basis == "estimated":
            watts = rules.options.idle_w
            return energy._replace(
                split_by={"package": "cpu-time"},
                idle_w=self._setup.power_model.idle_w * self._setup.host.cpus
                if watts is None
                else watts,
                idle_source="model" if watts is None else "given",
            )
        return self._with_method(energy)

    def _with_method(self, energy: Energy) -> Energy:
        split_by = {
            "dram" if domain.is_dram else "package": split_event(self._setup, domain) or "cpu-time"
            for domain in self._setup.domains
            if domain.counted
        }
        # A counter that stood still for a while is at least that coarse.
        resolution_s = max(self._setup.sensor_tick_s, self._longest_still_ns / 1e9)
        energy = energy._replace(
            sensor=self._setup.sensor, resolution_s=resolution_s, split_by=split_by
        )
        idles = self._idle.values()
        if not idles:
            return energy
        source = _least_sure(idles)
        highs_w = [idle.high_w for idle in idles if idle.high_w is not None]
        range_w = sum(idle.low_w for idle in idles), sum(highs_w)
        return energy._replace(
            idle_w=None if source == "unknown" else sum(idle.watts for idle in idles),
            idle_source=source,
            idle_range_w=range_w if len(highs_w) == len(idles) else None,
        )

    def _is_dead(self, domain: Domain) -> bool:
        """While others move. A trace that is over at once may only have missed its step."""
        has_moved = self._domain_uj[domain.name] or domain.name in self._moved_domains
        return self._has_moved and not has_moved and self._duration_ns >= _STILL_LIMIT_NS

    def _domain_row(self, domain: Domain) -> DomainRow:
        drawn_uj = self._domain_uj[domain.name]
        is_known = self._has_moved and self._is_whole(domain.name)
        is_known &= bool(drawn_uj) or self._duration_ns < _STILL_LIMIT_NS
        counted = domain.counted and not self._is_dead(domain)
        return DomainRow(domain.name, drawn_uj / 1e6 if is_known else None, counted)

    def _stillness_notes(self) -> Iterator[str]:
        for domain in (domain for domain in self._setup.domains if domain.counted):
            still_ns = self._still_ns_by_domain[domain.name]
            if self._has_moved and still_ns >= _STILL_LIMIT_NS and not self._is_dead(domain):
                outcome = "too low, unless it is only slow" if self.basis else "unknown"
                yield (
                    f"The counter of {domain.name} stood still for the last "
                    f"{still_ns / 1e9:.1f} s: the joules are {outcome}."
                )

    def _joules(self) -> Energy:
        if self.basis == "estimated":
            parts_j = _parts_j(self._estimated)
            range_j = parts_j[0] / RANGE_FACTOR, parts_j[0] * RANGE_FACTOR
            return Energy(
                "estimated", *parts_j, model=self._setup.power_model.name, range_j=range_j
            )
        domains = tuple(map(self._domain_row, self._setup.domains))
        if self.basis is None:
            return Energy("measured", domains=domains)
        return Energy("measured", *_parts_j(self._measured), domains=domains)

    def notes(self) -> list[str]:
        notes = [*self._gap_notes(), *self.lasting_notes()]
        if self.basis == "measured" and (unknown_ns := self._ns_by_idle_source["unknown"]):
            when = f"for {unknown_ns / 1e9:.1f} s" if unknown_ns >= 1e8 else "at the start"
            notes.append(
                f"Idle power was unknown {when}, as the load had neither "
                "paused nor varied. For that time the split is unknown too: the shares include "
                f"idle, and so are upper bounds. {IDLE_REMEDY}"
            )
        return notes

    def _gap_notes(self) -> Iterator[str]:
        if self.lost["energy_readings"]:
            outcome = "the joules leave that time out" if self.basis else "the joules are unknown"
            ((name, unread_ns),) = self._unread_ns.most_common(1)
            yield (
                f"For {unread_ns / 1e9:.1f} s the counter of {name} could not be read, or went "
                f"unread long enough to wrap unseen: {outcome}."
            )
        else:
            yield from self._stillness_notes()

    def lasting_notes(self) -> list[str]:
        """The notes that give no duration, and so stay true as the trace goes on."""
        notes = []
        if self._setup.domains and not (self._has_moved or self.lost["energy_readings"]):
            notes.append("The energy counters never moved, so they count as absent.")
        elif not self.lost["energy_readings"]:
            notes += (
                f"The counter of {domain.name} never moved, so the joules leave it out."
                for domain in self._setup.domains
                if domain.counted and self._is_dead(domain)
            )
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
        return notes + (self._idle_notes() if self.basis == "measured" else [])

    def _idle_notes(self) -> list[str]:
        notes = []
        told_w = sum(i.watts for i in self._idle.values() if i.source in ("given", "calibration"))
        drawn_w = self._measured.machine_uj * 1000 / max(1, self._duration_ns)
        if self._duration_ns >= _STILL_LIMIT_NS and told_w > 1.1 * drawn_w:
            notes.append(
                f"The idle power, {told_w:.1f} W, is more than the {drawn_w:.1f} W that were "
                f"drawn, so the shares are too low. {IDLE_REMEDY}"
            )
        if self._ns_by_idle_source["extrapolated"] > _MAX_UNREAD_SHARE * self._duration_ns:
            notes.append(
                "The machine was not seen quiet, so idle power is extrapolated from how power "
                f"varied with load, and may be well off. {IDLE_REMEDY}"
            )
        return notes
