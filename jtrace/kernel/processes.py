"""What /proc says of one process. One that is gone has no mappings and no parent."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from jtrace.kernel.topology import read_text

_MAX_MAPPINGS = 65_536


class Mapping(NamedTuple):
    start: int
    end: int
    is_writable: bool
    is_code: bool
    file_offset: int
    device: bytes
    inode: int

    def address_of(self, file_offset: int) -> int | None:
        address = self.start + file_offset - self.file_offset
        return address if self.start <= address < self.end else None


def mappings(pid: int) -> Iterator[Mapping]:
    """Those of files."""
    with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as lines:
        for line in islice(lines, _MAX_MAPPINGS):
            addresses, permissions, offset, device, inode = line.split(maxsplit=5)[:5]
            if inode != b"0":
                start, end = (int(address, 16) for address in addresses.split(b"-"))
                flags = b"w" in permissions, b"x" in permissions
                yield Mapping(start, end, *flags, int(offset, 16), device, int(inode))


def mapped_code(pid: int) -> Iterator[str]:
    """Paths that reach a process's code in any mount namespace, and even once it is deleted."""
    seen = set()
    for mapping in mappings(pid):
        if mapping.is_code and (mapping.device, mapping.inode) not in seen:
            seen.add((mapping.device, mapping.inode))
            yield f"/proc/{pid}/map_files/{mapping.start:x}-{mapping.end:x}"


def parent_pid(pid: int) -> int | None:
    status = read_text(f"/proc/{pid}/stat")
    return int(status.rpartition(")")[2].split()[1]) if status else None
