"""The places in a file where the ledger's marker program must run, and what it does at each."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from jtrace.ebpf.records import NO_REGISTER, Action, Argument, ArgumentKind, Marker, Trap
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.operands import (
    INSTRUCTION_POINTER_X86_64,
    MACHINE_ARM64,
    MACHINE_X86_64,
    Operand,
    call_register,
    read_operands,
)
from jtrace.symbols.sdt import SdtProbe

MAX_SITES_PER_FILE = 16_384
PHASE_RECORD = struct.Struct("QQ")
"""The start of jtrace.h's: the addresses of the phase's name, and of the name at the fork."""

_NAME, _SITE_OR_BYTES, _TOKEN = range(3)
# For each probe: its action, and by its number of arguments, what those are.
_PROBES: dict[str, tuple[Action, dict[int, tuple[int, ...]]]] = {
    "phase": (Action.MARK_PHASE, {1: (_NAME,)}),
    "phase_reset": (Action.RESET_PHASE, {0: ()}),
    "zone_begin": (Action.BEGIN_ZONE, {1: (_NAME,), 3: (_NAME, _SITE_OR_BYTES, _TOKEN)}),
    "zone_end": (Action.END_ZONE, {0: (), 2: (_TOKEN, _SITE_OR_BYTES)}),
    "zone_cancel": (Action.CANCEL_ZONE, {1: (_TOKEN,)}),
    "zone_drop": (Action.DROP_ZONE, {1: (_TOKEN,)}),
    "zone_suspend": (Action.SUSPEND_ZONE, {1: (_TOKEN,)}),
    "zone_resume": (Action.RESUME_ZONE, {1: (_TOKEN,)}),
    "notice": (Action.NOTICE, {1: (_NAME,)}),
}
_PHASE_PROBES = ("phase", "phase_reset")
_NOP_THEN_NOP10 = bytes.fromhex("90 66 2e 0f 1f 84 00 00 00 00 00")
# On x86-64: of one byte, and the starts of the longer ones.
_NOPS = {
    MACHINE_X86_64: (b"\x90", b"\x0f\x1f", b"\x66\x90", b"\x66\x0f\x1f", b"\x66\x2e\x0f\x1f"),
    MACHINE_ARM64: (b"\x1f\x20\x03\xd5",),
}
_MAX_FAULTS = 5
_LITERAL_MARK = re.compile(r" 1@\$?1$")
_ZERO = Operand(in_memory=False)


class Site(NamedTuple):
    file_offset: int
    semaphore_offset: int
    marker: bytes
    """A `Marker`."""
    is_return: bool = False

    @property
    def action(self) -> int:
        return int(Marker.from_buffer_copy(self.marker).action)

    @property
    def is_for_phases(self) -> bool:
        return self.action in (Action.MARK_PHASE, Action.RESET_PHASE)


def _argument(operand: Operand, slot: int) -> Argument:
    kind = ArgumentKind.ARGUMENT_MEMORY if operand.in_memory else ArgumentKind.ARGUMENT_VALUE
    if operand == call_register(slot):
        kind = ArgumentKind.ARGUMENT_IN_PLACE
    return Argument(
        operand.displacement,
        kind,
        NO_REGISTER if operand.base is None else operand.base,
        NO_REGISTER if operand.offset is None else operand.offset,
        operand.scale,
    )


def pack_marker(
    action: Action,
    trap: Trap,
    operands: Mapping[int, Operand],
    given_name: int = 0,
    *,
    is_literal: bool = False,
) -> bytes:
    arguments = tuple(_argument(operands.get(slot, _ZERO), slot) for slot in range(3))
    return bytes(Marker(arguments, given_name, is_literal, action, trap))


def given_marker(action: Action, trap: Trap, given_name: int, stack_pointer: Operand) -> bytes:
    return pack_marker(action, trap, {_TOKEN: stack_pointer}, given_name)


def gate_site(no_op_offset: int) -> Site:
    """The probe that tells a process that it is traced. It comes with phases', and is never hit."""
    return Site(no_op_offset, 0, pack_marker(Action.RESET_PHASE, Trap.TRAP_BREAKPOINT, {}))


def cheapest_trap(elf: ElfFile, probe: SdtProbe, *, call_probes: bool) -> tuple[int, Trap]:
    """Returns the file offset to probe, too."""
    if call_probes and elf.has_bytes(probe.file_offset, _NOP_THEN_NOP10):
        return probe.file_offset + 1, Trap.TRAP_CALL
    return probe.file_offset, Trap.TRAP_BREAKPOINT


def _resolve(
    operand: Operand | None, address: int, symbols: Mapping[bytes, Set[int]]
) -> Operand | None:
    if operand and operand.symbol:
        addresses = symbols[operand.symbol.encode()]
        if len(addresses) != 1:
            return None
        # While a probe runs, the instruction pointer holds the probe's own address.
        origin = address if operand.base == INSTRUCTION_POINTER_X86_64 else 0
        operand = operand._replace(displacement=operand.displacement + min(addresses) - origin)
    return operand if operand and -(2**31) <= operand.displacement < 2**31 else None


def _symbol_addresses(elf: ElfFile, operands: Iterable[Operand | None]) -> dict[bytes, set[int]]:
    addresses = defaultdict(set)
    if wanted := {operand.symbol.encode() for operand in operands if operand and operand.symbol}:
        for symbol in elf.symbols(wanted):
            addresses[symbol.name].add(symbol.address)
    return addresses


def marker_sites(
    elf: ElfFile,
    probes: Sequence[SdtProbe],
    *,
    zones: bool,
    call_probes: bool,
) -> tuple[list[Site], list[str]]:
    """Returns the sites of jtrace's own probes, and what is wrong with any of them.

    A marker whose name cannot be found still acts, under the name (other).
    """
    wanted = _PROBES if zones else _PHASE_PROBES
    unique = {p.file_offset: p for p in probes if p.provider == "jtrace" and p.name in wanted}
    if len(unique) > MAX_SITES_PER_FILE:
        return [], [f"it has more than {MAX_SITES_PER_FILE:,} markers, so none is followed"]
    # A probe in the middle of an instruction would crash the program.
    if not all(any(elf.has_bytes(at, nop) for nop in _NOPS.get(elf.machine, ())) for at in unique):
        return [], ["its notes do not match its code, so none is followed; link it again"]
    operands_at = {
        at: read_operands(_LITERAL_MARK.sub("", probe.arguments), elf.machine)
        for at, probe in unique.items()
    }
    symbols = _symbol_addresses(elf, (o for operands in operands_at.values() for o in operands))

    sites, faults = [], []
    for at, probe in unique.items():
        action, forms = _PROBES[probe.name]
        # Another emitter may add arguments of its own to the shortest form.
        slots = forms.get(len(operands_at[at]), forms[min(forms)])
        is_near_symbol = any(operand and operand.symbol for operand in operands_at[at])
        offset, trap = cheapest_trap(elf, probe, call_probes=call_probes and not is_near_symbol)
        resolved = (_resolve(operand, probe.address, symbols) for operand in operands_at[at])
        operands = {slot: found for slot, found in zip(slots, resolved, strict=False) if found}
        if _NAME in slots and _NAME not in operands:
            faults.append(
                f"the name at {probe.arguments[:60]!r} cannot be found, so it is listed as "
                "(other); pass a `const char *` in a register, or leave the symbols in"
            )
        is_literal = bool(_LITERAL_MARK.search(probe.arguments))
        marker = pack_marker(action, trap, operands, is_literal=is_literal)
        sites.append(Site(offset, probe.semaphore_offset, marker))
    return sites, list(dict.fromkeys(faults))[:_MAX_FAULTS]


def record_offset(elf: ElfFile) -> int | None:
    """Every source file that includes the header adds a phase record. The linker uses the first."""
    section = elf.section(b".jtrace.phase")
    return section.offset if section and section.size >= PHASE_RECORD.size else None
