"""Matching one GPU's energy with its users, whom the driver names up to a second late."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jtrace.model.gpu_meter import PATIENCE_NS, Draw, Meter, advance
from jtrace.model.gpus import Gpu, GpuReading, GpuUse

# NVML samples use at least once a second.
USERS_WAIT_NS = 1_100_000_000
# A desktop at rest stays below this.
_QUIET_PERCENT = 5
_NEAR_IDLE = 1.25
# The board's use and its users' are sampled apart, and differ by this much with nobody hidden.
_USE_MISMATCH = 1.25


class Users(NamedTuple):
    uses: tuple[GpuUse, ...]
    begin_ns: int
    end_ns: int
    """The use was somewhere between these times."""


class Verdict(NamedTuple):
    """A draw, of which `idle_uj` is nobody's and the rest is its users'."""

    draw: Draw
    idle_uj: int = 0
    users: Users | None = None
    is_idle_known: bool = True


class _Waiting(NamedTuple):
    draw: Draw
    use_percent: int | None
    is_at_rest: bool


class Board(NamedTuple):
    meter: Meter
    drawn_ns: int
    """The end of the last draw."""
    waiting: tuple[_Waiting, ...] = ()
    news: tuple[GpuReading, ...] = ()
    """Those that named users since the last draw."""
    last_users: Users | None = None
    idle_watts: float | None = None
    """The least that it has drawn while unused."""

    @property
    def settled_ns(self) -> int:
        return self.waiting[0].draw.begin_ns if self.waiting else self.drawn_ns


def new_board(gpu: Gpu, start_ns: int) -> Board:
    # Some of AMD's counters move, but far too slowly.
    return Board(Meter(is_counter_sound=None if gpu.source == "amdsmi" else True), start_ns)


def _is_quiet(use_percent: float | None) -> bool:
    return use_percent is not None and use_percent <= _QUIET_PERCENT


def _users(gpu: Gpu, news: Sequence[GpuReading], waiting: Sequence[_Waiting]) -> Users:
    percents: defaultdict[int | None, float] = defaultdict(float)
    for reading in news:
        for pid, percent in reading.users or ():
            percents[pid] += percent / len(news)
    # DRM misses ROCm's queues, and the processes that have not been looked at.
    board = [each.use_percent for each in waiting if each.use_percent is not None]
    if gpu.source != "nvml" and board:
        named, whole = sum(percents.values()), sum(board) / len(board)
        if whole > _USE_MISMATCH * named + _QUIET_PERCENT:
            percents[None] += whole - named
    uses = tuple(GpuUse(*item) for item in percents.items())
    return Users(uses, news[0].users_since_ns, news[-1].time_ns)


def _used(board: Board, waiting: _Waiting, users: Users) -> Verdict:
    draw, energy_uj = waiting.draw, waiting.draw.energy_uj or 0
    percent = min(100, max(waiting.use_percent or 0, sum(use.percent for use in users.uses)))
    unused = 1 - percent / 100
    rest_uj = (board.idle_watts or 0) * (draw.end_ns - draw.begin_ns) / 1000
    if _is_quiet(percent):
        return Verdict(draw, round(energy_uj * unused), users)
    is_known = board.idle_watts is not None or _is_quiet(100 * unused)
    return Verdict(draw, round(min(energy_uj, rest_uj) * unused), users, is_known)


def _nameless(draw: Draw) -> Verdict:
    return Verdict(draw, 0, Users((GpuUse(None, 100),), draw.begin_ns, draw.end_ns))


def _unused(draw: Draw) -> Verdict:
    return Verdict(draw, draw.energy_uj or 0)


def _without_news(board: Board, waiting: _Waiting) -> Verdict:
    if waiting.use_percent is None or _is_quiet(waiting.use_percent):
        return _unused(waiting.draw)
    # A process that has exited is missing from the samples of its last moments.
    if board.last_users and waiting.draw.end_ns - board.last_users.end_ns <= USERS_WAIT_NS:
        return _used(board, waiting, board.last_users)
    return _nameless(waiting.draw)


def _give_up(board: Board, until_ns: int) -> tuple[list[Verdict], Board]:
    """Stops waiting for the users of the draws that ended by then."""
    verdicts = []
    for waiting in board.waiting:
        if waiting.draw.end_ns > until_ns and not waiting.is_at_rest:
            break
        verdicts.append(_without_news(board, waiting))
    return verdicts, board._replace(waiting=board.waiting[len(verdicts) :])


def _lose(board: Board, until_ns: int) -> tuple[list[Verdict], Board]:
    verdicts, board = _give_up(board, until_ns)
    verdicts.append(Verdict(Draw(board.drawn_ns, until_ns, None)))
    return verdicts, board._replace(drawn_ns=until_ns, news=())


def _add_draw(
    gpu: Gpu, board: Board, draw: Draw, reading: GpuReading
) -> tuple[list[Verdict], Board]:
    if draw.energy_uj is None:
        return _lose(board, draw.end_ns)
    watts = draw.energy_uj * 1000 / (draw.end_ns - draw.begin_ns)
    watts = watts if reading.power_uw is None else reading.power_uw / 1e6
    is_at_rest = False
    if _is_quiet(reading.use_percent) and watts and not draw.was_reset:
        idle_watts = min(watts, board.idle_watts or watts)
        board, is_at_rest = board._replace(idle_watts=idle_watts), watts <= _NEAR_IDLE * idle_watts
    board = board._replace(drawn_ns=draw.end_ns)

    if reading.users is None and not board.news:
        verdicts, board = _give_up(board, draw.end_ns)
        verdicts.append(_unused(draw) if _is_quiet(reading.use_percent) else _nameless(draw))
        return verdicts, board
    waiting = (*board.waiting, _Waiting(draw, reading.use_percent, is_at_rest and not board.news))
    if not board.news:
        return _give_up(board._replace(waiting=waiting), draw.end_ns - USERS_WAIT_NS)
    users = _users(gpu, board.news, waiting)
    verdicts = [_unused(w.draw) if w.is_at_rest else _used(board, w, users) for w in waiting]
    return verdicts, board._replace(waiting=(), news=(), last_users=users)


def settle(
    gpu: Gpu, board: Board, readings: Sequence[GpuReading], now_ns: int, *, is_last: bool
) -> tuple[list[Verdict], Board]:
    """The verdicts follow each other in time, and leave no gap."""
    verdicts: list[Verdict] = []
    for reading in readings:
        if reading.time_ns < board.drawn_ns and board.meter.first is None:
            continue  # it hung, and its time has been given up
        draw, meter = advance(board.meter, reading, is_last=is_last and reading is readings[-1])
        board = board._replace(meter=meter, news=board.news + (reading,) * bool(reading.users))
        if draw and draw.begin_ns > board.drawn_ns:
            lost, board = _lose(board, draw.begin_ns)
            verdicts += lost
        if draw and draw.end_ns > board.drawn_ns:
            settled, board = _add_draw(gpu, board, draw, reading)
            verdicts += settled
    settled, board = _give_up(board, board.drawn_ns if is_last else now_ns - PATIENCE_NS)
    verdicts += settled
    if now_ns - board.drawn_ns > (0 if is_last else PATIENCE_NS):
        lost, board = _lose(board, now_ns)
        return verdicts + lost, board._replace(meter=board.meter.without_readings())
    return verdicts, board
