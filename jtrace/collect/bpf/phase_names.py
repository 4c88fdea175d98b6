"""Names for the ledger's phase ids."""

import os

from jtrace.ebpf.records import PHASE_NAME_BYTES, PhaseName, ReservedPhase
from jtrace.kernel.bpf_syscall import Map
from jtrace.model.text import decode_name
from jtrace.model.window import OTHER, START_PHASE, UNKNOWN

_LONGEST_BYTES = PHASE_NAME_BYTES - 1


def _read_from_process(pid: int, address: int) -> bytes | None:
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), PHASE_NAME_BYTES, address)
    except (OSError, OverflowError):
        return None
    return data.partition(b"\0")[0] if data else None


class PhaseNames:
    def __init__(self, names: Map) -> None:
        self._kernel_names = names
        self._names: dict[int, str] = {
            ReservedPhase.PHASE_START: START_PHASE,
            ReservedPhase.PHASE_UNKNOWN: UNKNOWN,
            ReservedPhase.PHASE_OTHER: OTHER,
        }
        self.notes: list[str] = []

    def name(self, phase: int) -> str:
        if phase not in self._names:
            self._names[phase] = self._fetch(phase)
        return self._names[phase]

    def _fetch(self, phase: int) -> str:
        record = PhaseName.from_buffer_copy(self._kernel_names.lookup(phase))
        text: bytes | None = record.text
        if record.unread_address:
            text = _read_from_process(record.pid, record.unread_address)
        if text is None:
            self.notes.append(
                "A phase is listed as (other) because its process was gone before its name could "
                "be read. From Linux 6.0, names are read at the marker."
            )
            return OTHER
        was_cut = bool(record.cut) or len(text) > _LONGEST_BYTES
        if was_cut:
            self.notes.append(f"Phase names are cut to {_LONGEST_BYTES} bytes.")
        return decode_name(text[:_LONGEST_BYTES], was_cut=was_cut)
