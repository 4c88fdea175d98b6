"""The tracer's side of the gate in jtrace.h, at which a forked child waits for its probes.

The tracer plants a probe on a no-op that never runs, so a process can see that it is traced. Its
children then wait at their first marker until the tracer sets a flag in their memory.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from jtrace.kernel.processes import mappings, process_folder
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.operands import MACHINE_ARM64, MACHINE_X86_64

SURE_WAIT_NS = 100_000_000
"""A child waits at least this long, on the fastest processor."""

_NO_OPS = {MACHINE_X86_64: b"\x90\x90\x90\x90", MACHINE_ARM64: b"\x1f\x20\x03\xd5"}
# The flag comes right after it.
_SIGNATURE = b"jtrace-gate\0"


class ForkGate(NamedTuple):
    """Where the two parts of a file's gate are."""

    no_op_offset: int
    state_offset: int


def find_gate(elf: ElfFile) -> ForkGate | None:
    """Every source file that includes the header adds a gate. The linker uses the first."""
    no_op, state = elf.section(b".jtrace.no_op"), elf.section(b".jtrace.gate")
    if not (no_op and state and elf.machine in _NO_OPS):
        return None
    if elf.has_bytes(no_op.offset, _NO_OPS[elf.machine]) and elf.has_bytes(
        state.offset, _SIGNATURE
    ):
        return ForkGate(no_op.offset, state.offset)
    return None


def open_gates(pid: int, gates_by_inode: Iterable[tuple[int, ForkGate]]) -> None:
    """Lets a child go on. It may have gone, or be running another program."""
    offsets = {inode: gate.state_offset for inode, gate in gates_by_inode}
    # Opened before the mappings are read, it can never reach a program that is executed later.
    with suppress(OSError), open(f"{process_folder(pid)}/mem", "r+b", buffering=0) as memory:
        for mapping in mappings(pid):
            if mapping.inode in offsets and mapping.is_writable and mapping.is_private:
                address = mapping.address_of(offsets[mapping.inode])
                if address and os.pread(memory.fileno(), len(_SIGNATURE), address) == _SIGNATURE:
                    os.pwrite(memory.fileno(), b"\1", address + len(_SIGNATURE))
