"""GPUs over a trace and in each phase, and whether the target's share of them is known."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from jtrace.model.accounts import OTHER
from jtrace.model.gpu_slice import GpuSlice
from jtrace.model.gpus import NOMINAL_RESOLUTION_S, Gpu, GpuReading, GpuRow, PhaseGpu
from jtrace.model.report import PhaseRow
from jtrace.model.window import Window

# With more than this unread or unattributed, a figure would mislead.
_NEGLIGIBLE_SHARE = 0.01
_RESOLVED_TICKS = 10
_CONTAINER_REMEDY = (
    " In a container, NVML gives the host's PIDs: run jtrace on the host, or with --pid=host."
)


def is_share_known(target_uj: float, unattributed_uj: float, board_uj: float) -> bool:
    """Beside joules that may be the target's, a share of nothing says nothing."""
    return target_uj > 0 or unattributed_uj <= _NEGLIGIBLE_SHARE * board_uj


class _Sums:
    def __init__(self) -> None:
        self.read_ns = self.unread_ns = self.shared_ns = 0
        self.board_uj = self.unattributed_uj = 0.0
        self.is_surely_shared = False

    def add(self, piece: GpuSlice, wall_ns: int) -> None:
        if piece.board_uj is None:
            self.unread_ns += wall_ns
            return
        share = wall_ns / (piece.end_ns - piece.begin_ns)
        self.read_ns += wall_ns
        self.shared_ns += wall_ns * piece.has_others
        self.board_uj += piece.board_uj * share
        self.unattributed_uj += piece.unattributed_uj * share

    @property
    def is_whole(self) -> bool:
        return self.read_ns > 0 and self.unread_ns <= _NEGLIGIBLE_SHARE * self.read_ns

    @property
    def is_shared(self) -> bool | None:
        if self.is_surely_shared or self.shared_ns > self.read_ns / 2:
            return True
        is_clear = self.is_whole and self.unattributed_uj <= _NEGLIGIBLE_SHARE * self.board_uj
        return False if is_clear else None


class _Board:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.whole = _Sums()
        self.phases: defaultdict[str, _Sums] = defaultdict(_Sums)
        self.idle_uj = self.target_uj = self.others_uj = 0
        self.integrated_ns = self.idle_unknown_ns = self.resets = 0
        self.draws = 0.0
        self.use_sum = self.use_count = 0
        self.peak_vram_bytes: int | None = None
        self.peak_celsius: float | None = None

    def add_reading(self, reading: GpuReading) -> None:
        if reading.use_percent is not None:
            self.use_sum += reading.use_percent
            self.use_count += 1
        if reading.vram_bytes is not None:
            self.peak_vram_bytes = max(reading.vram_bytes, self.peak_vram_bytes or 0)
        if reading.celsius is not None:
            self.peak_celsius = max(reading.celsius, self.peak_celsius or reading.celsius)

    def add_slice(self, piece: GpuSlice) -> None:
        duration_ns = piece.end_ns - piece.begin_ns
        self.whole.add(piece, duration_ns)
        for name, wall_ns in piece.wall_ns_by_phase.items():
            self.phases[name].add(piece, wall_ns)
            self.phases[name].is_surely_shared |= name in piece.surely_shared_phases
        self.idle_uj += piece.idle_uj
        self.target_uj += piece.target_uj
        self.others_uj += piece.others_uj
        self.integrated_ns += duration_ns * piece.is_integrated
        self.idle_unknown_ns += duration_ns * (not piece.is_idle_known)
        self.resets += piece.was_reset
        self.draws += duration_ns / piece.draw_ns if piece.draw_ns else 0

    @property
    def resolution_s(self) -> float:
        between_s = self.whole.read_ns / self.draws / 1e9 if self.draws else 0
        return max(NOMINAL_RESOLUTION_S, round(between_s, 2))

    def row(self) -> GpuRow:
        whole, method = self.whole, self.gpu.method
        is_mixed = 0 < self.integrated_ns < whole.read_ns
        parts_uj = self.idle_uj, self.target_uj, self.others_uj, whole.unattributed_uj
        idle_j, target_j, others_j, unattributed_j = (
            part_uj / 1e6 if whole.is_whole else None for part_uj in parts_uj
        )
        return GpuRow(
            self.gpu,
            "mixed" if is_mixed else "power" if self.integrated_ns else method,
            self.resolution_s,
            whole.read_ns / 1e9,
            whole.board_uj / 1e6 if whole.is_whole else None,
            idle_j,
            target_j,
            others_j,
            unattributed_j,
            self.use_sum / self.use_count if self.use_count else None,
            self.peak_vram_bytes,
            self.peak_celsius,
        )

    def in_phase(self, phase: PhaseRow) -> PhaseGpu:
        sums = self.phases.get(phase.name) or _Sums()
        return PhaseGpu(
            round(sums.board_uj) / 1e6 if sums.is_whole else None,
            sums.is_shared,
            phase.wall_s / phase.occurrences < _RESOLVED_TICKS * self.resolution_s,
        )

    def notes(self) -> Iterator[str]:
        label, whole = self.gpu.label, self.whole
        if self.gpu.method is None:
            yield f"{label} tells neither energy nor power, so gpu_energy_j leaves it out."
            return
        if self.gpu.includes_cpu:
            yield (
                f"{label} is part of the CPU's chip, and its sensor covers all of that. Its joules "
                "overlap the CPU's, so gpu_energy_j leaves them out."
            )
            return
        if whole.unread_ns:
            outcome = "leave that time out" if whole.is_whole else "are unknown"
            yield (
                f"For {whole.unread_ns / 1e9:.1f} s {label} did not answer, or its energy counter "
                f"stood still: its joules {outcome}."
            )
        if self.integrated_ns:
            yield f"{label} {self._why_integrated()}: its joules are integrated from its power."
        if self.resets:
            yield (
                f"The energy counter of {label} was reset. Its power bridges the gap; without "
                "power, the joules are that much too low."
            )
        if whole.unattributed_uj > _NEGLIGIBLE_SHARE * whole.board_uj:
            yield (
                f"{whole.unattributed_uj / whole.board_uj:.0%} of the energy of {label} is "
                "unattributed, as its users could not be named. Some of it may be the target's."
                + _CONTAINER_REMEDY
                * self.gpu.names_host_pids
            )
        if self.idle_unknown_ns and self.target_uj:
            yield (
                f"{label} had not been seen unused for {self.idle_unknown_ns / 1e9:.1f} s, so its "
                "users' shares of that time include idle power, and are upper bounds."
            )

    def _why_integrated(self) -> str:
        if self.gpu.method == "power":
            return "has no energy counter"
        return f"had no sound energy counter for {self.integrated_ns / 1e9:.2f} s"


class GpuTable:
    def __init__(self, gpus: Iterable[Gpu]) -> None:
        self._boards = {gpu.uuid: _Board(gpu) for gpu in gpus}
        self._counted = [board for board in self._boards.values() if board.gpu.is_counted]

    def add(self, window: Window, slices: Iterable[GpuSlice]) -> None:
        for reading in window.gpu_readings:
            self._boards[reading.uuid].add_reading(reading)
        for piece in slices:
            self._boards[piece.uuid].add_slice(piece)

    def _is_attributed(self, sums: Sequence[_Sums], target_uj: float) -> bool:
        unattributed_uj = sum(each.unattributed_uj for each in sums)
        return is_share_known(target_uj, unattributed_uj, sum(each.board_uj for each in sums))

    @property
    def _has_shares(self) -> bool:
        target_uj = sum(board.target_uj for board in self._counted)
        wholes = [board.whole for board in self._counted]
        return bool(wholes) and self._is_attributed(wholes, target_uj)

    @property
    def knows_target(self) -> bool:
        return self._has_shares and all(board.whole.is_whole for board in self._counted)

    def merge_phases(self, names: Collection[str]) -> None:
        """Their time counts as unread in (other), as they may have overlapped."""
        for board in self._boards.values():
            for sums in filter(None, (board.phases.pop(name, None) for name in names)):
                board.phases[OTHER].unread_ns += sums.read_ns + sums.unread_ns

    def with_gpus(self, phases: Sequence[PhaseRow]) -> tuple[PhaseRow, ...]:
        """A phase keeps its share where a GPU was unread only in other phases."""
        rows = []
        for phase in phases:
            sums = [board.phases.get(phase.name) or _Sums() for board in self._counted]
            is_read = all(s.is_whole or (self.knows_target and not s.unread_ns) for s in sums)
            if not (is_read and self._has_shares):
                phase = phase._replace(metrics=phase.metrics._replace(gpu_energy_j=None))
            gpus = {uuid: board.in_phase(phase) for uuid, board in self._boards.items()}
            rows.append(phase._replace(gpus=gpus))
        return tuple(rows)

    def rows(self) -> tuple[GpuRow, ...]:
        return tuple(board.row() for board in self._boards.values())

    @property
    def lost(self) -> Counter[str]:
        resets = sum(board.resets for board in self._boards.values())
        return Counter(gpu_resets=resets) if self._boards else Counter()

    def notes(self) -> list[str]:
        return [note for board in self._boards.values() for note in board.notes()]
