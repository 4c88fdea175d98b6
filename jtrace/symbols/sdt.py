"""Standard SDT notes, version 3, as <sys/sdt.h> writes them."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from jtrace.symbols.elf import ElfError, ElfFile

MAX_NOTES_BYTES = 4 << 20

_NOTE_HEADER = struct.Struct("<III")
_ADDRESSES = struct.Struct("<QQQ")
_NT_STAPSDT = 3


class SdtProbe(NamedTuple):
    provider: str
    name: str
    arguments: str
    address: int
    file_offset: int
    semaphore_offset: int
    """0 if it has none."""


def _padded(size: int) -> int:
    return (size + 3) // 4 * 4


def _payloads(notes: bytes) -> Iterator[bytes]:
    at = 0
    while at + _NOTE_HEADER.size <= len(notes):
        owner_size, payload_size, kind = _NOTE_HEADER.unpack_from(notes, at)
        owner_at = at + _NOTE_HEADER.size
        payload_at = owner_at + _padded(owner_size)
        at = payload_at + _padded(payload_size)
        if payload_at + payload_size > len(notes):
            raise ElfError("an SDT note is cut short")
        if kind == _NT_STAPSDT and notes[owner_at : owner_at + owner_size] == b"stapsdt\0":
            yield notes[payload_at : payload_at + payload_size]


def read_probes(elf: ElfFile) -> list[SdtProbe]:
    section = elf.section(b".note.stapsdt")
    if section is None:
        return []
    base = elf.section(b".stapsdt.base")
    probes = []
    for payload in _payloads(elf.contents(section, MAX_NOTES_BYTES)):
        texts = payload[_ADDRESSES.size :].decode(errors="replace").split("\0")
        if len(texts) < 3:
            continue
        address, recorded_base, semaphore = _ADDRESSES.unpack_from(payload)
        # Prelinking moves sections after the note is written.
        shift = base.address - recorded_base if base and recorded_base else 0
        # The linker leaves the notes of code that it has discarded, with a null address.
        file_offset = elf.file_offset(address + shift, in_code=True) if address else None
        semaphore_offset = elf.file_offset(semaphore + shift) if semaphore else None
        if file_offset is not None:
            place = address + shift, file_offset, semaphore_offset or 0
            probes.append(SdtProbe(texts[0], texts[1], texts[2], *place))
    return probes
