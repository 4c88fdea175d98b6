"""Replacing a file by a whole one: a draft is written beside it, synced, and renamed over it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL


@contextmanager
def draft(path: str, mode: int, dir_fd: int | None = None) -> Iterator[tuple[int, str]]:
    """A new file beside `path`, and its own path. It is gone afterwards, unless it was renamed."""
    draft_path = os.path.join(os.path.dirname(path), f".{os.urandom(6).hex()}.draft")
    fd = os.open(draft_path, NEW_FILE, mode, dir_fd=dir_fd)
    try:
        yield fd, draft_path
    finally:
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(draft_path, dir_fd=dir_fd)


@contextmanager
def replacing(path: str, mode: int, dir_fd: int | None = None) -> Iterator[BinaryIO]:
    """A new file that takes the name once it is on the disk. The umask applies to `mode`."""
    with draft(path, mode, dir_fd) as (fd, draft_path):
        with open(fd, "wb", closefd=False) as file:
            yield file
        os.fsync(fd)
        os.rename(draft_path, path, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
