"""The places in a file where the ledger's marker program must run."""

from collections import defaultdict
from collections.abc import Mapping, Set

from jtrace.ebpf.records import NO_REGISTER, Argument, ArgumentKind
from jtrace.kernel.bpf_syscall import ProbePoint
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.operands import INSTRUCTION_POINTER_X86_64, Operand, first_pointer
from jtrace.symbols.sdt import SdtProbe, read_probes

MAX_SITES_PER_FILE = 4096


def _resolve(
    operand: Operand, probe: SdtProbe, symbols: Mapping[bytes, Set[int]]
) -> Operand | None:
    if operand.symbol is None:
        return operand
    addresses = symbols[operand.symbol.encode()]
    if len(addresses) != 1:
        return None
    (address,) = addresses
    # While a probe runs, the instruction pointer holds the probe's own address.
    origin = probe.address if operand.base == INSTRUCTION_POINTER_X86_64 else 0
    return operand._replace(displacement=operand.displacement + address - origin)


def _cookie(operand: Operand | None) -> int | None:
    if operand is None or not -(2**31) <= operand.displacement < 2**31:
        return None
    argument = Argument(
        operand.displacement,
        ArgumentKind.ARGUMENT_MEMORY if operand.in_memory else ArgumentKind.ARGUMENT_VALUE,
        NO_REGISTER if operand.base is None else operand.base,
        NO_REGISTER if operand.offset is None else operand.offset,
        operand.scale,
    )
    return int.from_bytes(bytes(argument), "little")


_NULL_NAME = _cookie(Operand(in_memory=False)) or 0


def find_sites(elf: ElfFile) -> tuple[list[ProbePoint], list[str]]:
    """Returns the sites, and what is wrong with any of them.

    A marker whose name cannot be found still ends the phase before it, and starts (other).
    """
    probes = {p.file_offset: p for p in read_probes(elf, "jtrace") if p.name == "phase"}
    if len(probes) > MAX_SITES_PER_FILE:
        return [], [f"it has more than {MAX_SITES_PER_FILE:,} markers, so none is followed"]
    operands = [(probe, first_pointer(probe.arguments, elf.machine)) for probe in probes.values()]
    symbols = defaultdict(set)
    if wanted := {operand.symbol.encode() for _, operand in operands if operand and operand.symbol}:
        for name, address in elf.symbol_addresses(wanted):
            symbols[name].add(address)

    sites, faults = [], []
    for probe, operand in operands:
        cookie = _cookie(operand and _resolve(operand, probe, symbols))
        if cookie is None:
            faults.append(
                f"the name at {probe.arguments[:60]!r} cannot be found, so that phase is listed as "
                "(other); pass a `const char *` in a register, or leave the symbols in"
            )
        sites.append(ProbePoint(probe.file_offset, probe.semaphore_offset, cookie or _NULL_NAME))
    return sites, faults
