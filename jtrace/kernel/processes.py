"""What /proc says of one process. One that is gone has no mappings and no threads."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from jtrace.kernel.files import read_text

_MAX_MAPPINGS = 65_536
_CODE_MAPPING = re.compile(rb"^(\w+)-(\w+) ..x. \w+ (\S+) ([1-9]\d*) (.*)", re.MULTILINE)


class CodeFile(NamedTuple):
    inode: int
    device: bytes
    path: bytes
    root: tuple[int, int]
    """Snapshots on btrfs share the rest."""


class Mapping(NamedTuple):
    start: int
    end: int
    is_writable: bool
    is_code: bool
    is_private: bool
    file_offset: int
    device: bytes
    inode: int

    def address_of(self, file_offset: int) -> int | None:
        address = self.start + file_offset - self.file_offset
        return address if self.start <= address < self.end else None


def has_memory(thread: int) -> bool:
    """False for a thread that has ended, and for one of the kernel's."""
    try:
        os.readlink(f"/proc/{thread}/exe")
    except OSError as error:
        return isinstance(error, PermissionError)
    return True


def live_thread(pid: int) -> int:
    """The id of a thread that has the process's memory. The main thread may have ended."""
    if has_memory(pid):
        return pid
    alive = (thread for thread in thread_ids(pid) if has_memory(thread))
    return next(alive, pid)


def process_folder(pid: int) -> str:
    """The folder in /proc that shows the process's memory, files and namespaces."""
    return f"/proc/{live_thread(pid)}"


def mappings(pid: int) -> Iterator[Mapping]:
    """Those of files."""
    with suppress(OSError), open(f"{process_folder(pid)}/maps", "rb") as lines:
        for line in islice(lines, _MAX_MAPPINGS):
            addresses, permissions, offset, device, inode = line.split(maxsplit=5)[:5]
            if inode != b"0":
                start, end = (int(address, 16) for address in addresses.split(b"-"))
                flags = b"w" in permissions, b"x" in permissions, b"p" in permissions
                yield Mapping(start, end, *flags, int(offset, 16), device, int(inode))


def mapped_code(pid: int) -> Iterator[tuple[CodeFile, str]]:
    """With a path that reaches each file in any mount namespace, and even once it is deleted."""
    folder = process_folder(pid)
    try:
        with open(f"{folder}/maps", "rb", buffering=0) as file:
            text = file.read()
        root = os.stat(f"{folder}/root")[1:3]
    except OSError:
        return
    for start, end, device, inode, path in _CODE_MAPPING.findall(text):
        link = f"{folder}/map_files/{int(start, 16):x}-{int(end, 16):x}"
        yield CodeFile(int(inode), device, path, (root[0], root[1])), link


def owner_of(pid: int) -> int | None:
    """Its real user id."""
    words = (read_text(f"/proc/{pid}/status") or "").partition("\nUid:")[2].split()
    return int(words[0]) if words else None


def network_of(pid: int | str) -> int:
    """The inode number of its network namespace; 0 if that cannot be seen."""
    try:
        return os.stat(f"/proc/{pid}/ns/net").st_ino
    except OSError:
        return 0


def thread_ids(pid: int) -> list[int]:
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def thread_name(pid: int, thread: int) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/task/{thread}/comm", "rb", buffering=0) as file:
        return file.read(64).removesuffix(b"\n")
    return b""
