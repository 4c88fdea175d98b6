"""Sharing a window's energy out: pure, in whole microjoules, and never looking ahead."""

from collections.abc import Mapping, Sequence
from operator import add
from typing import NamedTuple

from jtrace.model.gpu_slice import GpuSlice
from jtrace.model.idle import Idle, IdleLearner, Sample
from jtrace.model.settings import Domain, Setup
from jtrace.model.weights import Work, weights, work_of
from jtrace.model.window import Account, Background, Usage, Window

# Work waits this long for its domain's counter to move. After that, it drew nothing.
MAX_WAIT_NS = 2_000_000_000
# No CPU draws this. What exceeds it came from elsewhere in the package, such as its graphics.
MAX_WATTS_PER_BUSY_CPU = 250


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
    idle: Mapping[str, Idle]
    """The figure in use, for each domain whose energy was split in this window."""
    settled_ns: int = 0
    """No later row brings energy for work that was done before this time."""
    shared_idle_uj: tuple[int, int] = (0, 0)
    """Idle that went to the tasks, if that was asked for: measured, and estimated."""
    moved_domains: frozenset[str] = frozenset()
    gpu_slices: tuple[GpuSlice, ...] = ()


class _Claim(NamedTuple):
    account: Account | None
    """None for the background."""
    work: Work


class _DomainState(NamedTuple):
    waiting: tuple[_Claim, ...] = ()
    waiting_ns: int = 0
    learner: IdleLearner = IdleLearner()
    drawn_uj: int = 0


class State(NamedTuple):
    domains: Mapping[str, _DomainState] = {}


def _claims(setup: Setup, window: Window, domain: Domain) -> tuple[_Claim, ...]:
    users: tuple[Account | Background, ...] = (*window.accounts, *window.background)
    return tuple(
        # What ran before the trace began has no share in the report.
        _Claim(
            user if isinstance(user, Account) and not window.warm_up else None,
            work_of(setup, domain, user),
        )
        for user in users
        if user.usage.cpu_ns and user.package == domain.package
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


class _DomainSplit(NamedTuple):
    split: Split = Split()
    charged: Sequence[tuple[Account, int]] = ()
    shared_idle_uj: int = 0


def _take_in(
    setup: Setup, domain: Domain, state: _DomainState, window: Window, energy_uj: int | None
) -> _DomainState:
    waiting = state.waiting + _claims(setup, window, domain)
    state = state._replace(waiting=waiting, waiting_ns=state.waiting_ns + window.duration_ns)
    if energy_uj:
        busy_ns = sum(claim.work.cpu_ns * claim.work.worth for claim in waiting)
        sample = Sample(state.waiting_ns, busy_ns, energy_uj)
        cpus = setup.cpus_by_package.get(domain.package or 0, 1)
        learner = state.learner.after(sample, cpus, may_be_flat=domain.is_dram)
        return state._replace(learner=learner, drawn_uj=state.drawn_uj + energy_uj)
    if energy_uj is None or window.warm_up or state.waiting_ns > MAX_WAIT_NS:
        return state._replace(waiting=(), waiting_ns=0)
    return state


def _idle_of(setup: Setup, name: str, states: Mapping[str, _DomainState]) -> Idle:
    if (machine_w := setup.split.options.idle_w) is not None:
        # One figure for all domains: they bear it as they would have been found to idle, or draw.
        lowest = {key: state.learner.idle.high_w or 0 for key, state in states.items()}
        basis = lowest if all(lowest.values()) else {k: s.drawn_uj for k, s in states.items()}
        watts = machine_w * basis[name] / sum(basis.values())
        return Idle("given", watts, watts, watts)
    if (known_w := setup.split.idle_w.get(name)) is not None:
        return Idle("calibration", known_w, known_w, known_w)
    return states[name].learner.idle


def _split_domain(
    state: _DomainState, energy_uj: int, idle: Idle, *, shares_idle: bool
) -> _DomainSplit:
    works = [claim.work for claim in state.waiting]
    idle_uj = min(energy_uj, round(idle.watts * state.waiting_ns / 1000))
    most_uj = MAX_WATTS_PER_BUSY_CPU * sum(work.cpu_ns for work in works) // 1000
    work_uj = min(energy_uj - idle_uj, most_uj)
    shared_uj = idle_uj if shares_idle and works else 0
    shares = zip(state.waiting, share_out(work_uj + shared_uj, weights(works)), strict=True)
    charged = [(claim.account, share) for claim, share in shares if claim.account]
    target_uj = sum(share for _, share in charged)
    others_uj = work_uj + shared_uj - target_uj
    split = Split(idle_uj - shared_uj, target_uj, others_uj, energy_uj - idle_uj - work_uj)
    return _DomainSplit(split, charged, shared_uj)


def _estimate(setup: Setup, window: Window) -> tuple[Split, list[int], int]:
    """Also gives each account's share, and the idle that was shared."""
    model, options = setup.power_model, setup.split.options
    times_ns = [account.usage.cpu_ns for account in window.accounts]
    times_ns += (other.usage.cpu_ns for other in window.background)
    idle_uj = model.idle_uj(setup.host.cpus, window.duration_ns)
    if options.idle_w is not None:
        idle_uj = round(options.idle_w * window.duration_ns / 1000)
    shares, shared_uj = list(map(model.work_uj, times_ns)), 0
    if options.idle == "share" and any(times_ns):
        shares, shared_uj = list(map(add, shares, share_out(idle_uj, times_ns))), idle_uj
    own = shares[: len(window.accounts)]
    return Split(idle_uj - shared_uj, sum(own), sum(shares) - sum(own)), own, shared_uj


def _without_usage(account: Account) -> Account:
    return account._replace(usage=Usage(), peak_rss_bytes=0, marks=0, merged_wall_ns=0)


def attribute(setup: Setup, state: State, window: Window) -> tuple[Attribution, State]:
    readings = {reading.domain: reading.energy_uj for reading in window.readings}
    domains = {
        d.name: _take_in(
            setup, d, state.domains.get(d.name, _DomainState()), window, readings.get(d.name)
        )
        for d in setup.domains
        if d.counted
    }
    idles = {name: _idle_of(setup, name, domains) for name in domains if readings.get(name)}
    measured, shared_uj = Split(), 0
    # By identity: an equal account may be waiting from an earlier window.
    measured_uj = {id(account): 0 for account in window.accounts}
    late_rows = []
    for name, idle in idles.items():
        shares_idle = setup.split.options.idle == "share"
        result = _split_domain(domains[name], readings[name] or 0, idle, shares_idle=shares_idle)
        domains[name] = domains[name]._replace(waiting=(), waiting_ns=0)
        measured, shared_uj = measured.plus(result.split), shared_uj + result.shared_idle_uj
        for account, share in result.charged:
            if id(account) in measured_uj:
                measured_uj[id(account)] += share
            else:
                late_rows.append(Row(_without_usage(account), share))

    estimated, estimates, estimated_shared_uj = _estimate(setup, window)
    rows = [
        Row(account, measured_uj.pop(id(account), 0), estimate)
        for account, estimate in zip(window.accounts, estimates, strict=True)
    ]
    moved = frozenset(name for name, domain in domains.items() if domain.drawn_uj)
    has_moved = any(d.name in moved and not d.is_dram for d in setup.domains)
    settled_ns = window.end_ns - max((domain.waiting_ns for domain in domains.values()), default=0)
    attribution = Attribution(
        (*late_rows, *rows),
        measured,
        estimated,
        has_moved,
        idles,
        settled_ns,
        (shared_uj, estimated_shared_uj),
        moved,
    )
    return attribution, State(domains)
