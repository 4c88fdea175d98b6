"""Zones that the user makes of another program's probes and functions."""

import os
import re
from collections.abc import Iterator, Sequence

from jtrace.collect.bpf.marker_sites import Site, cheapest_trap, given_marker
from jtrace.ebpf.records import FIRST_GIVEN_NAME, Action, Trap
from jtrace.errors import JtraceError
from jtrace.model.settings import FunctionZone, Settings, UsdtZone
from jtrace.symbols import functions
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.operands import stack_pointer
from jtrace.symbols.sdt import SdtProbe


def _is_in_file(zone: FunctionZone, elf: ElfFile, path: str) -> bool:
    if zone.library is None:
        return elf.is_program()
    if "/" in zone.library:
        return path in (zone.library, os.path.realpath(zone.library))
    pattern = rf"(lib)?{re.escape(zone.library)}(-[\d.]+)?(\.so)?(\.\d[\w.]*)?"
    return re.fullmatch(pattern, os.path.basename(path)) is not None


def _spellings(name: str) -> set[str]:
    """DTrace shows two underscores as a dash."""
    return {name, name.replace("-", "__")}


class GivenZones:
    def __init__(self, settings: Settings, *, call_probes: bool) -> None:
        zones: list[UsdtZone | FunctionZone] = [*settings.usdt_zones, *settings.function_zones]
        self._zones = tuple(dict.fromkeys(zones))
        self._assume_nothrow = settings.assume_nothrow
        self._call_probes = call_probes
        self._found: set[UsdtZone | FunctionZone] = set()
        self._found_ends: set[UsdtZone] = set()
        self.names = [z.name if isinstance(z, UsdtZone) else z.symbol for z in self._zones]
        self.refusals: list[JtraceError] = []

    def sites(self, elf: ElfFile, path: str, probes: Sequence[SdtProbe]) -> list[Site]:
        sites: list[Site] = []
        for number, zone in enumerate(self._zones, FIRST_GIVEN_NAME):
            if isinstance(zone, UsdtZone):
                sites += self._usdt_sites(zone, number, elf, probes)
            elif _is_in_file(zone, elf, path):
                sites += self._function_sites(zone, number, elf, path)
        return sites

    def _usdt_sites(
        self, zone: UsdtZone, number: int, elf: ElfFile, probes: Sequence[SdtProbe]
    ) -> Iterator[Site]:
        for probe in {p.file_offset: p for p in probes if p.provider == zone.provider}.values():
            if probe.name in _spellings(zone.begin):
                action = Action.BEGIN_ZONE
                self._found.add(zone)
            elif probe.name in _spellings(zone.end):
                action = Action.END_ZONE
                self._found_ends.add(zone)
            else:
                continue
            offset, trap = cheapest_trap(elf, probe, call_probes=self._call_probes)
            marker = given_marker(action, trap, number, stack_pointer(elf.machine))
            yield Site(offset, probe.semaphore_offset, marker)

    def _function_sites(
        self, zone: FunctionZone, number: int, elf: ElfFile, path: str
    ) -> Iterator[Site]:
        found = filter(functions.is_function, elf.symbols({os.fsencode(zone.symbol)}))
        for symbol in {symbol.address: symbol for symbol in found}.values():
            self._found.add(zone)
            why = functions.why_file_is_unsafe(elf, assume_nothrow=self._assume_nothrow)
            if why := why or functions.why_function_is_unsafe(symbol):
                cause = f"{zone.symbol} in {path} cannot be a zone: {why[0]}"
                self.refusals.append(JtraceError(cause, why[1]))
                return
            if (offset := elf.file_offset(symbol.address, in_code=True)) is not None:
                for action, is_return in ((Action.BEGIN_ZONE, False), (Action.END_ZONE, True)):
                    at_entry = stack_pointer(elf.machine, after_return=is_return)
                    marker = given_marker(action, Trap.TRAP_FUNCTION, number, at_entry)
                    yield Site(offset, 0, marker, is_return)

    def notes_on_missing(self) -> Iterator[str]:
        for zone in self._zones:
            if isinstance(zone, FunctionZone):
                if zone not in self._found:
                    place = zone.library or "the target's programs (for a library: LIBRARY:SYMBOL)"
                    yield (
                        f"No function {zone.symbol} was found in {place}. It may be inlined or "
                        "stripped; `jtrace probes` lists what there is."
                    )
            elif zone not in self._found or zone not in self._found_ends:
                probe = zone.end if zone in self._found else zone.begin
                yield (
                    f"No probe {zone.provider}:{probe} was found in the target, for the zone "
                    f"{zone.name}. `jtrace probes` lists what there is."
                )
