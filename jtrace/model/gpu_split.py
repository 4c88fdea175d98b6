"""Sharing GPUs' energy out: pure, in whole microjoules, and never looking ahead."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, count
from typing import NamedTuple

from jtrace.model.accounts import MERGED_WALL, Account, Accounts
from jtrace.model.attribute import share_out
from jtrace.model.gpu_board import USERS_WAIT_NS, Board, Users, Verdict, new_board, settle
from jtrace.model.gpu_members import Members, follow, stays, translated
from jtrace.model.gpu_slice import GpuSlice
from jtrace.model.gpus import Gpu, GpuReading
from jtrace.model.phase_table import wall_ns_by_phase
from jtrace.model.settings import Setup
from jtrace.model.window import Window


class _Past(NamedTuple):
    """A window whose GPU energy is still to come."""

    window: Window
    members: Members


class GpuState(NamedTuple):
    boards: Mapping[str, Board] = {}
    pasts: tuple[_Past, ...] = ()
    early: tuple[GpuReading, ...] = ()
    """Taken after the end of the window that brought them."""


def _overlaps(
    pasts: Sequence[_Past], begin_ns: int, end_ns: int
) -> Iterator[tuple[_Past, int, int]]:
    for past in pasts:
        from_ns, until_ns = max(begin_ns, past.window.start_ns), min(end_ns, past.window.end_ns)
        if from_ns < until_ns:
            yield past, from_ns, until_ns


def _walls(setup: Setup, window: Window, begin_ns: int, end_ns: int) -> dict[str, int]:
    merged = Accounts.of(
        a._replace(merged_wall_ns=a.merged_wall_ns * (end_ns - begin_ns) // window.duration_ns)
        for a in window.accounts
    )
    part = Window(begin_ns, end_ns, merged, spans=window.spans)
    return wall_ns_by_phase(part, setup.initial_phase)


def _phases_throughout(setup: Setup, pasts: Sequence[_Past], users: Users) -> frozenset[str]:
    lasting = [
        {name for name, ns in _walls(setup, past.window, begin, end).items() if ns == end - begin}
        for past, begin, end in _overlaps(pasts, users.begin_ns, users.end_ns)
    ]
    return frozenset(set.intersection(*lasting) if lasting else ())


def _charge(piece: GpuSlice, users: Users, past: _Past, latest: Members, work_uj: int) -> GpuSlice:
    charges: list[tuple[Account, int]] = []
    others_uj = unattributed_uj = 0
    has_others = False
    shares = share_out(work_uj, [max(1, round(use.percent * 1000)) for use in users.uses])
    for (pid, _), share_uj in zip(users.uses, shares, strict=True):
        if pid is None:
            unattributed_uj += share_uj
        elif member := past.members.get(pid) or latest.get(pid):
            account, newest = member.account, latest.get(pid, member).account.process
            if newest.id == account.process.id:
                account = account._replace(process=newest)
            phases = stays(member, past.window, piece.begin_ns, piece.end_ns)
            parts = zip(phases, share_out(share_uj, [ns for _, ns in phases]), strict=True)
            charges += [(account._replace(phase=name), uj) for (name, _), uj in parts if uj]
        else:
            others_uj, has_others = others_uj + share_uj, True
    return piece._replace(
        charges=tuple(charges),
        others_uj=others_uj,
        unattributed_uj=unattributed_uj,
        has_others=has_others,
    )


def _slices(setup: Setup, gpu: Gpu, verdict: Verdict, pasts: Sequence[_Past]) -> Iterator[GpuSlice]:
    draw, users = verdict.draw, verdict.users
    if users and gpu.names_host_pids:
        users = users._replace(uses=translated(users.uses, pasts[-1].members))
    draw_ns = draw.end_ns - draw.begin_ns

    def part(energy_uj: int, begin_ns: int, end_ns: int) -> int:
        before_uj = energy_uj * (begin_ns - draw.begin_ns) // draw_ns
        return energy_uj * (end_ns - draw.begin_ns) // draw_ns - before_uj

    shared_phases = None
    for past, begin_ns, end_ns in _overlaps(pasts, draw.begin_ns, draw.end_ns):
        walls = _walls(setup, past.window, begin_ns, end_ns)
        piece = GpuSlice(gpu.uuid, begin_ns, end_ns, walls, past.window.warm_up)
        if draw.energy_uj is None:
            yield piece
            continue
        idle_uj = part(verdict.idle_uj, begin_ns, end_ns)
        work_uj = part(draw.energy_uj - verdict.idle_uj, begin_ns, end_ns)
        piece = piece._replace(
            board_uj=idle_uj + work_uj,
            idle_uj=idle_uj,
            draw_ns=draw_ns,
            is_integrated=draw.is_integrated,
            was_reset=draw.was_reset and begin_ns == draw.begin_ns,
            is_idle_known=verdict.is_idle_known,
        )
        if users:
            piece = _charge(piece, users, past, pasts[-1].members, work_uj)
        if users and piece.has_others:
            if shared_phases is None:
                shared_phases = _phases_throughout(setup, pasts, users)
            piece = piece._replace(surely_shared_phases=shared_phases)
        if gpu.includes_cpu:  # `energy` has these joules already
            piece = piece._replace(
                idle_uj=0, charges=(), others_uj=0, unattributed_uj=idle_uj + work_uj
            )
        yield piece


def split_gpus(
    setup: Setup, state: GpuState, window: Window, *, is_last: bool = False
) -> tuple[tuple[GpuSlice, ...], GpuState]:
    """Slices come up to a few seconds late. With the last window, all time has had its slice."""
    members = follow(setup, state.pasts[-1].members if state.pasts else {}, window)
    walls_ns = window.accounts.column(MERGED_WALL)
    merged = window.accounts.select(list(compress(count(), walls_ns)))
    kept = Window(
        window.start_ns, window.end_ns, merged, spans=window.spans, warm_up=window.warm_up
    )
    pasts = (*state.pasts, _Past(kept, members))
    readings = (*state.early, *window.gpu_readings)
    due = [reading for reading in readings if is_last or reading.time_ns <= window.end_ns]

    slices: list[GpuSlice] = []
    boards = {}
    for gpu in setup.gpus:
        own = [reading for reading in due if reading.uuid == gpu.uuid]
        start_ns = min(window.start_ns, own[0].time_ns) if own else window.start_ns
        board = state.boards.get(gpu.uuid) or new_board(gpu, start_ns)
        verdicts, boards[gpu.uuid] = settle(gpu, board, own, window.end_ns, is_last=is_last)
        slices += (piece for verdict in verdicts for piece in _slices(setup, gpu, verdict, pasts))

    needed_ns = min([window.end_ns, *(b.settled_ns for b in boards.values())]) - USERS_WAIT_NS
    return tuple(slices), GpuState(
        boards,
        tuple(past for past in pasts if past.window.end_ns > needed_ns),
        tuple(reading for reading in readings if reading.time_ns > window.end_ns),
    )
