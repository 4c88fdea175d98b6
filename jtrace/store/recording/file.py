"""The SQLite file of a recording that is being written."""

import os
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO
from urllib.parse import quote

from jtrace.errors import JtraceError
from jtrace.store.destination import Destination, FileOwner
from jtrace.store.recording.layout import APPLICATION_ID, PAGE_BYTES, TABLES, VERSION

_REMEDY = "choose a folder that exists, has room and may be written"
# SQLite would apply these to the new file, if an older one had left them.
_SIDE_FILE_SUFFIXES = "-journal", "-wal"
_COPY_BYTES = 2**20
# After the pages of the schema, of `facts` and of its index.
_WINDOWS_ROOT_POSITION = 3 * PAGE_BYTES

WindowRow = tuple[int, int, int, bool, bytes]


def _empty_database() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:", check_same_thread=False)
    marks = {"page_size": PAGE_BYTES, "application_id": APPLICATION_ID, "user_version": VERSION}
    pragmas = (f"PRAGMA {name} = {value}" for name, value in marks.items())
    database.executescript(";".join([*pragmas, "PRAGMA auto_vacuum = NONE", *TABLES]))
    return database


def _connect(fd: int) -> sqlite3.Connection:
    """A connection that never looks at the file's name again, and makes no file beside it.

    It needs no journal and no locks: rows are only added, and the reader checks each one.
    """
    path = os.readlink(f"/proc/self/fd/{fd}")
    uri = f"file://{quote(os.fsencode(path))}?mode=rw&nolock=1"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    try:
        if not os.path.samestat(os.lstat(path), os.fstat(fd)):
            raise OSError(0, "another file has taken its place")
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("PRAGMA journal_mode = MEMORY")
        database.execute("PRAGMA synchronous = OFF")
        database.execute("PRAGMA cache_size = 64")
    except (OSError, sqlite3.Error):
        database.close()
        raise
    return database


class RecordingFile:
    """A recording's database. It is made before the trace, to refuse a bad path early.

    Where it replaces a file, it stays in memory until `keep`. It follows the file when that is
    renamed, and puts it back when it is deleted. `force` is None where the user cannot give it.
    """

    def __init__(self, path: str, owner: FileOwner | None, *, force: bool | None) -> None:
        if path in ("-", ""):
            raise JtraceError("a recording cannot go to a stream", "name a file: -o FILE.jtrace")
        self._destination = Destination(path, owner, is_private=True)
        self._database = _empty_database()
        self._fd: int | None = None
        self._is_kept = False
        try:
            self._claim_name(force=force)
        except JtraceError:
            self.close()
            raise

    def _claim_name(self, *, force: bool | None) -> None:
        path = self._destination.path
        if (status := self._destination.status()) is None:
            with self._access():
                self._go_on_in(self._destination.create(self._serialize_into))
        elif not stat.S_ISREG(status.st_mode):
            raise JtraceError(f"{path!r} is not a regular file", "choose another name")
        elif force:
            self._destination.check()
        else:
            other_way = "" if force is None else ", or replace it with --force"
            raise JtraceError(f"{path!r} exists", f"choose another name{other_way}")

    @contextmanager
    def _access(self) -> Iterator[None]:
        try:
            with self._destination.access():
                yield
        except sqlite3.Error as error:
            cause = f"cannot write {self._destination.path!r} ({error})"
            raise JtraceError(cause, _REMEDY) from error

    def _go_on_in(self, fd: int) -> None:
        """Leaves the database so far for a copy of it that has the recording's name."""
        old_fd, self._fd = self._fd, fd
        self._database.close()
        if old_fd is not None:
            os.close(old_fd)
        for suffix in _SIDE_FILE_SUFFIXES:
            self._destination.remove(suffix)
        self._database = _connect(fd)

    def _serialize_into(self, file: BinaryIO) -> None:
        file.write(self._database.serialize())

    def _copy_into(self, file: BinaryIO) -> None:
        with open(f"/proc/self/fd/{self._fd}", "rb") as deleted:
            while chunk := deleted.read(_COPY_BYTES):
                file.write(chunk)

    def restore(self) -> None:
        """Puts the file back under its first name, with all that it held, if it was deleted."""
        with self._access():
            if self._fd is not None and not os.fstat(self._fd).st_nlink:
                self._go_on_in(self._destination.create(self._copy_into))

    def _root_kind(self) -> bytes:
        """The byte that tells whether the root page of `windows` is a leaf."""
        if self._fd is None:
            return b""
        with self._access():
            return os.pread(self._fd, 1, _WINDOWS_ROOT_POSITION)

    def write(self, facts: Iterable[tuple[str, bytes]], windows: Iterable[WindowRow]) -> None:
        """Adds all of these rows, or none."""
        root_kind = self._root_kind()
        with self._access(), self._database:
            self._database.executemany("INSERT INTO facts VALUES (?, ?)", facts)
            self._database.executemany("INSERT INTO windows VALUES (?, ?, ?, ?, ?)", windows)
        # Rows move just once, when they outgrow the root page. Until that is on the disk, a power
        # cut could take them, however old they are.
        if self._root_kind() != root_kind:
            self.sync()

    def keep(self) -> None:
        """Says that the trace has begun, so that there is something worth keeping."""
        if self._fd is None:
            with self._access():
                self._go_on_in(self._destination.replace(self._serialize_into))
        self._is_kept = True

    def sync(self) -> None:
        """Waits until the disk has all that was written."""
        if self._fd is not None:
            with self._access():
                os.fdatasync(self._fd)

    def close(self) -> None:
        self._database.close()
        if self._fd is not None:
            with suppress(JtraceError):
                status = None if self._is_kept else self._destination.status()
                if status and os.path.samestat(status, os.fstat(self._fd)):
                    self._destination.remove()
            os.close(self._fd)
        self._destination.close()
