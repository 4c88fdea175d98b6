"""Text for the ledger's ids of phases and zones."""

import os
import struct
import threading
from collections.abc import Sequence
from itertools import count

from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.name_table import NameTable
from jtrace.collect.names import Note, cut_name
from jtrace.ebpf import records
from jtrace.ebpf.records import NAME_BYTES, MarkedName, ReservedPhase, SharedTable, Trap
from jtrace.kernel.processes import process_folder
from jtrace.model.accounts import OTHER
from jtrace.model.text import decode_name
from jtrace.model.window import START_PHASE, UNKNOWN, ZoneOrigin

_AT_SECURE = 23
_RESERVED_NAMES: dict[int, str] = {
    ReservedPhase.PHASE_START: START_PHASE,
    ReservedPhase.PHASE_UNKNOWN: UNKNOWN,
    ReservedPhase.PHASE_OTHER: OTHER,
}


def _gained_privilege(pid: int) -> bool:
    with open(f"{process_folder(pid)}/auxv", "rb") as file:
        vector = file.read()
    # It is in another layout for a 32-bit program, which has no markers.
    return (_AT_SECURE, 0) not in struct.iter_unpack("QQ", vector[: len(vector) // 16 * 16])


def read_memory(pid: int, address: int, size: int, *, is_late: bool = False) -> bytes | None:
    """`is_late` is for an address from a marker: its process may since have run a setuid file."""
    try:
        with open(f"{process_folder(pid)}/mem", "rb", buffering=0) as memory:
            if is_late and _gained_privilege(pid):
                return None
            return os.pread(memory.fileno(), size, address) or None
    except (OSError, OverflowError):
        return None


def _text(name: MarkedName, note: Note) -> str:
    raw: bytes | None = name.text
    if name.unread_address:
        raw = read_memory(name.pid, name.unread_address, NAME_BYTES, is_late=True)
    if raw is None:
        note(
            "A phase or zone is listed as (other) because its process was gone, or setuid, when "
            "its name was read. From Linux 6.0, names are read at the marker."
        )
        return OTHER
    return cut_name(raw, note, was_cut=bool(name.cut))


def trap_name(trap: int) -> str:
    return Trap(trap).name.removeprefix("TRAP_").lower()


class PhaseNames:
    """The name of each phase id. Any thread may ask for an id."""

    def __init__(self, ledger: Ledger, note: Note) -> None:
        self._ledger = ledger
        self._kernel_names = ledger.object.map("phase_names")
        self._note = note
        self._table: NameTable[str] = NameTable()
        self._own_ids: dict[str, int] = {}
        self._next_own_ids = count(len(ReservedPhase))
        self._lock = threading.Lock()

    def name(self, phase: int) -> str:
        if (name := _RESERVED_NAMES.get(phase, self._table.get(phase))) is not None:
            return name
        try:
            return self._learn(phase, self._kernel_names.lookup(phase))
        except FileNotFoundError:  # forgotten, as for a sample that was held back for long
            return OTHER

    def _learn(self, phase: int, record: bytes) -> str:
        return self._table.add(phase, _text(MarkedName.from_buffer_copy(record), self._note))

    def id_for(self, raw: bytes) -> int:
        """For a name that came by way of user space."""
        name = cut_name(raw, self._note)
        with self._lock:
            if name not in self._own_ids:
                if (
                    not self._ledger.has_many_users
                    and len(self._own_ids) >= records.MAX_PHASE_NAMES
                ):
                    return ReservedPhase.PHASE_OTHER
                self._own_ids[name] = next(self._next_own_ids)
            self._table.add(self._own_ids[name], name)
            return self._own_ids[name]

    def make_room(self) -> None:
        """Empties the kernel's table into this one, and forgets names that nothing holds."""
        for phase, record in self._ledger.take_names(SharedTable.TABLE_PHASE_NAMES).items():
            if self._table.get(phase) is None:
                self._learn(phase, record)
        with self._lock:
            if self._table.needs_sweep:
                self._table.sweep(self._ledger.ids_in_use())
                self._own_ids.clear()  # a name may well have two ids


class ZonePaths:
    """The path of each zone id, from the outermost name in."""

    def __init__(self, ledger: Ledger, given_names: Sequence[str], note: Note) -> None:
        self._ledger = ledger
        self._kernel_paths = ledger.object.map("zone_paths")
        self._given_names = {records.OTHER_NAME: OTHER}
        self._given_names |= enumerate(given_names, records.FIRST_GIVEN_NAME)
        self._note = note
        self._table: NameTable[tuple[str, ...]] = NameTable()
        self._taken: dict[int, bytes] = {}
        self._new_origins: list[ZoneOrigin] = []
        self.traps: set[Trap] = set()

    def path(self, key: int) -> tuple[str, ...]:
        if not key:
            return ()
        try:
            return self._table.get(key) or self._table.add(key, self._fetch(key))
        except FileNotFoundError:
            return (OTHER,)

    def _fetch(self, key: int) -> tuple[str, ...]:
        packed = self._taken.get(key) or self._kernel_paths.lookup(key)
        record = records.ZonePath.from_buffer_copy(packed)
        given_name = self._given_names.get(record.given_name)
        path = (*self.path(record.parent), given_name or _text(record.name, self._note))
        if record.given_name != records.OTHER_NAME:
            self.traps.add(Trap(record.trap))
            site = decode_name(record.site) or None
            self._new_origins.append(ZoneOrigin(path, site, trap_name(record.trap)))
        return path

    def make_room(self) -> None:
        """Empties the kernel's table into this one, and forgets paths that nothing holds."""
        self._taken = self._ledger.take_names(SharedTable.TABLE_ZONE_PATHS)
        for key in self._taken:
            self.path(key)
        self._taken = {}
        if self._table.needs_sweep:
            self._table.sweep(self._ledger.ids_in_use())

    def take_new_origins(self) -> tuple[ZoneOrigin, ...]:
        origins, self._new_origins = self._new_origins, []
        return tuple(origins)
