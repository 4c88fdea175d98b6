"""Which process of the target had a PID, and in which cgroup and phase, in recent windows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jtrace.model.accounts import Account, Owner, Usage
from jtrace.model.gpu_meter import PATIENCE_NS
from jtrace.model.gpus import GpuUse
from jtrace.model.settings import Setup
from jtrace.model.window import Window

_NO_PID = -1


class Member(NamedTuple):
    account: Account
    """With no usage."""
    seen_ns: int
    earlier_phase: str
    """The one that it was in as that window began."""
    leader_id: int | None
    """The process whose markers it follows, even in its sleep."""
    host_pid: int | None
    steady_as: Owner | None
    """Seeing this owner again, and no marker, would change nothing that matters."""


Members = Mapping[int, Member]


def _with_news(owners: Sequence[Owner], members: Members) -> list[Owner]:
    changed = {
        owner.process.pid
        for owner in owners
        if not (known := members.get(owner.process.pid or 0)) or known.steady_as is not owner
    }
    return [owner for owner in owners if owner.process.pid in changed] if changed else []


def follow(setup: Setup, members: Members, window: Window) -> Members:
    """Processes that have exited are kept while the driver may still name them."""
    current = {
        pid: member
        for pid, member in members.items()
        if not member.account.process.exited or window.start_ns - member.seen_ns < PATIENCE_NS
    }
    marker_ids = {(span.phase, span.begin_ns): span.process_id for span in window.spans}
    owners = window.accounts.owners
    if not (marker_ids or window.host_pids):  # as in most windows of a long recording
        owners = _with_news(owners, current)
    for owner in owners:
        process, phase = owner.process, owner.phase
        if (pid := process.pid) is None:
            continue
        earlier_phase, leader_id = phase, marker_ids.get((phase, owner.occurrence_ns))
        host_pid = window.host_pids.get(process.id)
        if (known := current.get(pid)) and known.account.process.id == process.id:
            host_pid = known.host_pid or host_pid
            is_same_window = known.seen_ns == window.end_ns
            earlier_phase = known.earlier_phase if is_same_window else known.account.phase
            process = process._replace(exited=process.exited or known.account.process.exited)
        if leader_id is None and phase == setup.initial_phase and setup.root_pid in current:
            leader_id = current[setup.root_pid].account.process.id
        bare = Account(process, owner.cgroup, phase, Usage())
        is_steady = not (marker_ids or process.exited) and earlier_phase == phase
        awaits_leader = setup.root_pid and phase == setup.initial_phase and leader_id is None
        steady_as = owner if is_steady and not awaits_leader else None
        current[pid] = Member(bare, window.end_ns, earlier_phase, leader_id, host_pid, steady_as)
    return current


def translated(uses: Sequence[GpuUse], members: Members) -> tuple[GpuUse, ...]:
    """From the host's PIDs to the tracer's. Strangers get a PID that no process has."""
    local = {member.host_pid: pid for pid, member in members.items() if member.host_pid}
    # Until one of them is the target's, nothing shows that they are the host's PIDs at all.
    stranger = _NO_PID if any(use.pid in local for use in uses) else None
    return tuple(GpuUse(pid and local.get(pid, stranger), percent) for pid, percent in uses)


def stays(member: Member, window: Window, begin_ns: int, end_ns: int) -> list[tuple[str, int]]:
    """Its phases in that part of the window, each with its nanoseconds."""
    spans = [span for span in window.spans if span.process_id == member.account.process.id]
    spans = spans or [span for span in window.spans if span.process_id == member.leader_id]
    found = [
        (span.phase, overlap_ns)
        for span in spans
        if (overlap_ns := min(end_ns, span.end_ns) - max(begin_ns, span.begin_ns)) > 0
    ]
    if (rest_ns := end_ns - begin_ns - sum(ns for _, ns in found)) > 0:
        is_before_marker = member.seen_ns == window.end_ns and any(
            span.begin_ns > begin_ns for span in spans
        )
        found.insert(
            0, (member.earlier_phase if is_before_marker else member.account.phase, rest_ns)
        )
    return found
