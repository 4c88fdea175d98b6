"""Sharing a window's energy out: pure, in whole microjoules, and never looking ahead."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jtrace.model.idle import IdleLearner
from jtrace.model.settings import Domain, Setup
from jtrace.model.window import Account, Usage, Window

# Work waits this long for its domain's counter to move. After that, it drew nothing.
MAX_WAIT_NS = 2_000_000_000
# No CPU draws this. What exceeds it came from elsewhere in the package, such as its graphics.
MAX_WATTS_PER_BUSY_CPU = 250

_CYCLES_EVENTS = ("cycles", "cpu-cycles")


class Split(NamedTuple):
    idle_uj: int = 0
    target_uj: int = 0
    others_uj: int = 0
    unattributed_uj: int = 0

    @property
    def machine_uj(self) -> int:
        return sum(self)

    def plus(self, other: "Split") -> "Split":
        return Split(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


class Row(NamedTuple):
    """A report takes one of the two energies throughout."""

    account: Account
    measured_uj: int = 0
    estimated_uj: int = 0


class Attribution(NamedTuple):
    rows: tuple[Row, ...]
    measured: Split
    estimated: Split
    sensor_has_moved: bool
    """A counter that has never moved is no sensor."""
    idle_is_known: bool
    settled_ns: int = 0
    """No later row brings energy for work that was done before this time."""


class _Claim(NamedTuple):
    account: Account | None
    """None for the background."""
    cpu_ns: int
    cycles: int | None


class _DomainState(NamedTuple):
    waiting: tuple[_Claim, ...] = ()
    waiting_ns: int = 0
    idle: IdleLearner = IdleLearner()


class State(NamedTuple):
    domains: Mapping[str, _DomainState] = {}
    sensor_has_moved: bool = False


def _cycles(setup: Setup, usage: Usage) -> int | None:
    for index, event in enumerate(setup.counted_events):
        if event in _CYCLES_EVENTS:
            value, enabled_ns, running_ns = usage.counters[3 * index : 3 * index + 3]
            if running_ns == enabled_ns:
                return value
            return value * enabled_ns // running_ns if running_ns else None
    return None


def _claims(setup: Setup, window: Window, package: int | None) -> tuple[_Claim, ...]:
    # What ran before the trace began has no share in the report.
    users = [
        (None if window.warm_up else a, a.usage) for a in window.accounts if a.package == package
    ]
    users += [(None, other.usage) for other in window.background if other.package == package]
    return tuple(
        _Claim(account, usage.cpu_ns, _cycles(setup, usage))
        for account, usage in users
        if usage.cpu_ns
    )


def share_out(amount: int, weights: Sequence[int]) -> list[int]:
    """Whole shares that add up to `amount`, each within one of its exact value."""
    total, weight_so_far, given = sum(weights), 0, 0
    shares = []
    for weight in weights:
        weight_so_far += weight
        shares.append(amount * weight_so_far // total - given)
        given += shares[-1]
    return shares


def _weights(claims: Sequence[_Claim]) -> list[int]:
    """Cycles, with the going rate for work that ran while they were not being counted."""
    cycles = sum(claim.cycles or 0 for claim in claims)
    if not cycles:
        return [claim.cpu_ns for claim in claims]
    counted_ns = sum(claim.cpu_ns for claim in claims if claim.cycles is not None)
    return [
        claim.cpu_ns * cycles // counted_ns if claim.cycles is None else claim.cycles
        for claim in claims
    ]


def _split_domain(
    state: _DomainState, energy_uj: int, cpus: int
) -> tuple[Split, list[tuple[Account, int]], _DomainState]:
    busy_ns = sum(claim.cpu_ns for claim in state.waiting)
    idle = state.idle.after(state.waiting_ns, busy_ns, energy_uj, cpus)
    idle_uj = min(energy_uj, round((idle.watts or 0) * state.waiting_ns / 1000))
    work_uj = min(energy_uj - idle_uj, MAX_WATTS_PER_BUSY_CPU * busy_ns // 1000)
    shares = zip(state.waiting, share_out(work_uj, _weights(state.waiting)), strict=True)
    charged = [(claim.account, share) for claim, share in shares if claim.account]
    target_uj = sum(share for _, share in charged)
    split = Split(idle_uj, target_uj, work_uj - target_uj, energy_uj - idle_uj - work_uj)
    return split, charged, _DomainState(idle=idle)


def _attribute_domain(
    setup: Setup, domain: Domain, state: _DomainState, window: Window, energy_uj: int | None
) -> tuple[Split, list[tuple[Account, int]], _DomainState]:
    waiting = state.waiting + _claims(setup, window, domain.package)
    state = _DomainState(waiting, state.waiting_ns + window.duration_ns, state.idle)
    if energy_uj:
        return _split_domain(state, energy_uj, setup.cpus_by_package.get(domain.package or 0, 1))
    if energy_uj is None or window.warm_up or state.waiting_ns > MAX_WAIT_NS:
        state = _DomainState(idle=state.idle)
    return Split(), [], state


def _estimate(setup: Setup, window: Window) -> tuple[Split, list[int]]:
    model = setup.power_model
    shares = [model.work_uj(account.usage.cpu_ns) for account in window.accounts]
    others_uj = sum(model.work_uj(other.usage.cpu_ns) for other in window.background)
    return Split(model.idle_uj(setup.host.cpus, window.duration_ns), sum(shares), others_uj), shares


def _without_usage(account: Account) -> Account:
    return account._replace(usage=Usage(), peak_rss_bytes=0, marks=0, merged_wall_ns=0)


def attribute(setup: Setup, state: State, window: Window) -> tuple[Attribution, State]:
    readings = {reading.domain: reading.energy_uj for reading in window.readings}
    measured, domains = Split(), {}
    # By identity: an equal account may be waiting from an earlier window.
    measured_uj = {id(account): 0 for account in window.accounts}
    late_rows = []
    for domain in (domain for domain in setup.domains if domain.counted):
        earlier = state.domains.get(domain.name, _DomainState())
        split, charged, domains[domain.name] = _attribute_domain(
            setup, domain, earlier, window, readings.get(domain.name)
        )
        measured = measured.plus(split)
        for account, share in charged:
            if id(account) in measured_uj:
                measured_uj[id(account)] += share
            else:
                late_rows.append(Row(_without_usage(account), share))

    estimated, estimates = _estimate(setup, window)
    rows = [
        Row(account, measured_uj.pop(id(account), 0), estimate)
        for account, estimate in zip(window.accounts, estimates, strict=True)
    ]
    has_moved = state.sensor_has_moved or measured.machine_uj > 0
    idle_is_known = all(
        domain.idle.watts is not None or not readings.get(name) for name, domain in domains.items()
    )
    settled_ns = window.end_ns - max((domain.waiting_ns for domain in domains.values()), default=0)
    attribution = Attribution(
        (*late_rows, *rows), measured, estimated, has_moved, idle_is_known, settled_ns
    )
    return attribution, State(domains, has_moved)
