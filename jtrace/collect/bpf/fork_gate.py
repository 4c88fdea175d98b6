"""The tracer's side of the gate in jtrace.h, at which a forked child waits for its probes.

The tracer plants a probe on a no-op that never runs, so a process can see that it is traced. Its
children then wait at their first marker until the tracer sets a flag in their memory. A gate has
a lane, with a no-op and a flag, for each of eight tracers.
"""

import _socket as socket  # the wrapper takes 5 ms to import
import os
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from jtrace.kernel.processes import mappings, process_folder
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.operands import MACHINE_ARM64, MACHINE_X86_64

SURE_WAIT_NS = 100_000_000
"""A child waits at least this long, on the fastest processor."""

_LANES = 8
_NO_OPS = {MACHINE_X86_64: b"\x90\x90\x90\x90", MACHINE_ARM64: b"\x1f\x20\x03\xd5"}
_SIGNATURE = b"jtrace-gate".ljust(15, b"\0")
# Up to the flags.
_STATE = struct.Struct(f"{len(_SIGNATURE)}s?{_LANES}s{_LANES}s")


class ForkGate(NamedTuple):
    """Where the parts of a file's gate are."""

    no_op_offset: int
    """Of this tracer's lane."""
    state_offset: int


class GateLane:
    """A lane that no other tracer on this machine has. Its lock is a name that ends with it."""

    def __init__(self) -> None:
        self._lock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._number = next(filter(self._take, range(_LANES)), None)

    def _take(self, number: int) -> bool:
        with suppress(OSError):
            self._lock.bind(f"\0jtrace-gate-{number}")
            return True
        return False

    def find_gate(self, elf: ElfFile) -> ForkGate | None:
        """Every source file that includes the header adds a gate. The linker uses the first."""
        no_ops, state = elf.section(b".jtrace.no_ops"), elf.section(b".jtrace.gate")
        no_op = _NO_OPS.get(elf.machine)
        if not (no_ops and state and no_op) or self._number is None:
            return None
        offset = no_ops.offset + self._number * len(no_op)
        is_whole = elf.has_bytes(offset, no_op) and elf.has_bytes(state.offset, _SIGNATURE)
        return ForkGate(offset, state.offset) if is_whole else None

    def open_gates(self, pid: int, gates_by_inode: Mapping[int, ForkGate]) -> dict[int, bool]:
        """Lets a child go on. Tells for each gate that it has whether it had yet to pass it."""
        lane, was_ahead = self._number or 0, {}
        # Opened before the mappings are read, it can never reach a program that is executed later.
        with suppress(OSError), open(f"{process_folder(pid)}/mem", "r+b", buffering=0) as memory:
            for mapping in mappings(pid):
                gate = gates_by_inode.get(mapping.inode)
                if not (gate and mapping.is_writable and mapping.is_private):
                    continue
                address = mapping.address_of(gate.state_offset)
                state = os.pread(memory.fileno(), _STATE.size, address) if address else b""
                if address and len(state) == _STATE.size and state.startswith(_SIGNATURE):
                    os.pwrite(memory.fileno(), b"\1", address + _STATE.size + lane)
                    _, is_forking, _, awaited = _STATE.unpack(state)
                    was_ahead[mapping.inode] = bool(is_forking or awaited[lane])
        return was_ahead

    def close(self) -> None:
        self._lock.close()
