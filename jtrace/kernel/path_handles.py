"""Reaching files by paths that a traced process chose, without being led astray as root."""

import ctypes
import os
import stat
import struct
import threading
from contextlib import suppress
from typing import BinaryIO

from jtrace.kernel.syscalls import checked, libc, syscall

_RESOLVE_NO_MAGIC_LINKS = 0x02
_RESOLVE_IN_ROOT = 0x10
_OPEN_TREE_CLONE, _AT_EMPTY_PATH = 1, 0x1000
_COPY_OF_MOUNT = _OPEN_TREE_CLONE | _AT_EMPTY_PATH | os.O_CLOEXEC
_CLONE_FS, _CLONE_NEWNS = 0x200, 0x20000


class Handle:
    """Holds on to a file or a folder. It opens nothing, so a FIFO or a device does no harm."""

    __slots__ = ("_fd",)

    def __init__(self, fd: int) -> None:
        self._fd = fd

    @classmethod
    def of(cls, path: str) -> "Handle | None":
        try:
            return cls(os.open(path, os.O_PATH))
        except OSError:
            return None

    def inside(self, path: bytes, *, follow: bool = True) -> "Handle | None":
        """This folder counts as the root, so neither links nor `..` lead out of it."""
        flags = os.O_PATH | os.O_CLOEXEC | (0 if follow else os.O_NOFOLLOW)
        how = struct.pack("QQQ", flags, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGIC_LINKS)
        buffers = ctypes.create_string_buffer(path), ctypes.create_string_buffer(how)
        try:
            return Handle(syscall("openat2", self._fd, *map(ctypes.addressof, buffers), len(how)))
        except OSError:
            return None

    @property
    def path(self) -> str:
        """Leads to the same file while the handle lives."""
        return f"/proc/self/fd/{self._fd}"

    def regular_status(self) -> os.stat_result | None:
        """The files of /proc, /sys and their like do not count: reading one can do anything."""
        try:
            status = os.fstat(self._fd)
            is_regular = stat.S_ISREG(status.st_mode)
            is_stored = is_regular and (status.st_blocks or os.fstatvfs(self._fd).f_blocks)
        except OSError:
            return None
        return status if is_stored else None

    def is_deleted(self) -> bool:
        status = self.regular_status()
        return not (status and status.st_nlink)

    def detached(self, mount_namespace: str) -> "Handle":
        """The same file through a mount of its own, so that holding it makes no `umount` fail.

        A mount can be copied only from inside its namespace, whose file in /proc is given.
        Where that is not allowed, or the file has no mount, this handle is returned.
        """
        copies: list[Handle] = []

        def copy() -> None:
            empty = ctypes.create_string_buffer(1)
            copies.append(
                Handle(syscall("open_tree", self._fd, ctypes.addressof(empty), _COPY_OF_MOUNT))
            )

        def copy_from_inside() -> None:
            with suppress(OSError), open(mount_namespace, "rb", buffering=0) as namespace:
                checked(libc.unshare(_CLONE_FS))  # so that this thread alone moves
                checked(libc.setns(namespace.fileno(), _CLONE_NEWNS))
                copy()

        try:
            copy()
        except OSError:
            thread = threading.Thread(target=copy_from_inside, name="jtrace-mount")
            with suppress(RuntimeError):  # a limit on tasks allows no thread
                thread.start()
                thread.join()
        return copies[0] if copies else self

    def open(self) -> BinaryIO:
        if not self.regular_status():
            raise OSError("not a regular file")
        return open(os.open(self.path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0)

    def __del__(self) -> None:
        os.close(self._fd)
