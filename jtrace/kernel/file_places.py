"""Getting at a process's files without keeping their mounts busy."""

import os
from typing import NamedTuple

from jtrace.kernel.path_handles import Handle


class FilePlace(NamedTuple):
    """Where a process has a file. It holds nothing open."""

    process_folder: str
    path: bytes
    """From the root of the process."""
    link: str | None = None
    """In /proc. It leads to the file even once that is deleted."""

    def status(self, inode: int | None = None) -> os.stat_result | None:
        """None if there is no file, or none with that inode number."""
        try:
            status = os.stat(self.link or os.fsencode(f"{self.process_folder}/root") + self.path)
        except OSError:
            return None
        return status if inode in (None, status.st_ino) else None

    def reach(self, inode: int, *, for_long: bool = False) -> Handle | None:
        """A handle that makes no `umount` fail. None unless it is that regular file."""
        if self.link:
            handle = Handle.of(self.link)
        else:  # no link may lead out of the process's root
            handle = Handle.of(f"{self.process_folder}/root")
            handle = handle and handle.inside(self.path)
        status = handle and handle.regular_status()
        if not (handle and status and status.st_ino == inode):
            return None
        # A copy of a mount is dear to remove, and nobody unmounts the root.
        if for_long or status.st_dev != os.stat("/").st_dev:
            return handle.detached(f"{self.process_folder}/ns/mnt")
        return handle
