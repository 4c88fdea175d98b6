"""The folder that a suite writes to, and the list of what it wrote there."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from jtrace.errors import JtraceError
from jtrace.store.destination import FileOwner, Writer, acting_as, replace_file, write_failure
from jtrace.store.recording.reader import Recording
from jtrace.store.suite.stats import (
    FILE_NAMES,
    Stats,
    load_codec,
    merged,
    parse_stats,
    render_stats,
    without,
)

_SUFFIXES = {"stacks": ".jtrace", "script": ".script.txt", "archive": ".tar.gz"}

_LIST = ".jtrace-suite"
"""The files of steps, each with its build."""
_MAX_PART_BYTES = 100
_MAX_READ_BYTES = 256 << 20


def _file_name_part(name: str) -> str:
    """No two names give the same. Only the start of a long one is kept, with its hash."""

    def escape(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode())

    part = re.sub(r"^[.-]|[^\w .,+=-]", escape, name)
    if len(part.encode()) <= _MAX_PART_BYTES:
        return part
    start = part.encode()[: _MAX_PART_BYTES - 17].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def file_name(build: str, executable: str, step: str) -> str:
    return f"{_file_name_part(build)}@{_file_name_part(executable)}{_SUFFIXES[step]}"


class SuiteFolder:
    """A suite's results. Everything in the folder is read and written as `owner`."""

    def __init__(self, path: str, owner: FileOwner | None) -> None:
        self.path = os.path.abspath(path)
        self._owner = owner
        self.claimed: set[str] = set()

    @contextmanager
    def _access(self, name: str = "") -> Iterator[None]:
        try:
            with acting_as(self._owner):
                yield
        except OSError as error:
            path = os.path.join(self.path, name) if name else self.path
            raise write_failure(path, error, self._owner) from error

    def prepare(self) -> None:
        """Makes the folder before anything runs, so that a bad path is refused early."""
        with self._access():
            with suppress(FileExistsError):  # if it is no folder, the next line says so
                os.makedirs(self.path)
            tempfile.TemporaryFile(dir=self.path).close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Against another suite. Some file systems have no locks."""
        fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_EX)
            yield
        finally:
            os.close(fd)

    def _replace(self, name: str, write: Writer, *, is_private: bool = False) -> None:
        replace_file(os.path.join(self.path, name), self._owner, write, is_private=is_private)

    def _read(self, name: str) -> bytes:
        try:
            fd = os.open(os.path.join(self.path, name), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except FileNotFoundError:
            return b""
        with open(fd, "rb") as file:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_READ_BYTES:
                raise OSError(0, f"it is not a regular file of up to {_MAX_READ_BYTES >> 20} MiB")
            return file.read()

    def _remove(self, name: str) -> int:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.path, name))
            return 1
        return 0

    def _stats(self, name: str) -> Stats | None:
        return parse_stats(data, name) if (data := self._read(name)) else {}

    def read_stats(self, name: str) -> Stats:
        load_codec(name)
        with self._access(name):
            stats = self._stats(name)
        if stats is None:
            raise JtraceError(
                f"{os.path.join(self.path, name)!r} does not hold a suite's statistics",
                "move it away, or choose another folder",
            )
        return stats

    def merge_stats(self, name: str, newer: Stats) -> None:
        load_codec(name)
        with self._access(name), self._locked():
            older = self._stats(name)
            if older is None:  # it has changed since it was checked, and the new figures must stay
                kept = f"{name}.{os.urandom(3).hex()}.old"
                os.rename(os.path.join(self.path, name), os.path.join(self.path, kept))
            self._write_stats(name, merged(older or {}, newer))

    def _write_stats(self, name: str, stats: Stats) -> None:
        self._replace(name, lambda file: file.write(render_stats(stats, name)))

    def _listed(self) -> dict[str, str]:
        """Anyone may have changed the list, so only names that a suite could give count."""
        with suppress(ValueError, AttributeError, RecursionError):
            return {
                name: build
                for name, build in json.loads(self._read(_LIST)).items()
                if re.fullmatch(r"[^/\0]+@[^/\0]+", name) and name.endswith((*_SUFFIXES.values(),))
            }
        return {}

    def _write_list(self, listed: dict[str, str]) -> None:
        if listed:
            self._replace(_LIST, lambda file: file.write(json.dumps(listed).encode()))
        else:
            self._remove(_LIST)

    def path_of(self, build: str, executable: str, step: str) -> str:
        return os.path.join(self.path, file_name(build, executable, step))

    def _claim(self, build: str, executable: str, step: str) -> str:
        """Lists a file that is about to be written, and gives its path."""
        name = file_name(build, executable, step)
        with self._access(_LIST), self._locked():
            self._write_list(self._listed() | {name: build})
        self.claimed.add(name)
        return os.path.join(self.path, name)

    def _inode(self, path: str) -> int | None:
        with self._access(), suppress(FileNotFoundError):
            return os.lstat(path).st_ino
        return None

    @contextmanager
    def new_recording(self, build: str, executable: str) -> Iterator[str]:
        """Gives its path. What was made of a recording goes when that is replaced, even in part."""
        path = self._claim(build, executable, "stacks")
        older = self._inode(path)
        try:
            yield path
        finally:
            if self._inode(path) != older:
                stale = {file_name(build, executable, step) for step in ("script", "archive")}
                self.remove_files(lambda _, name: name in stale)

    def open_recording(self, build: str, executable: str) -> Recording:
        path = self.path_of(build, executable, "stacks")
        with self._access():
            if not os.path.lexists(path):
                raise JtraceError("it has no recording", "sample its stacks first")
            return Recording(path)

    def write(self, build: str, executable: str, step: str, write: Writer) -> None:
        """For the owner alone, as is the recording that it comes from."""
        name = os.path.basename(self._claim(build, executable, step))
        self._replace(name, write, is_private=True)

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A temporary folder of the owner's."""
        with acting_as(self._owner):
            path = tempfile.mkdtemp(prefix="jtrace-suite-")
        try:
            yield path
        finally:
            with acting_as(self._owner):
                shutil.rmtree(path, ignore_errors=True)

    def remove_files(self, is_unwanted: Callable[[str, str], bool]) -> int:
        """Asks with the build and the name of each file of a step. Returns how many went."""
        with self._access(), self._locked():
            listed = self._listed()
            unwanted = [name for name, build in listed.items() if is_unwanted(build, name)]
            removed = sum(map(self._remove, unwanted))
            self._write_list({name: listed[name] for name in listed.keys() - unwanted})
        return removed

    def remove_stats(self, builds: Collection[str]) -> int:
        """Of these builds, or else of all. Returns how many entries went."""
        removed = 0
        for name in FILE_NAMES.values():
            load_codec(name)
            with self._access(name), self._locked():
                stats = self._stats(name) or {}
                kept = without(stats, builds or stats.keys())
                if kept == stats:
                    continue
                removed += sum(map(len, stats.values())) - sum(map(len, kept.values()))
                if kept:
                    self._write_stats(name, kept)
                else:
                    self._remove(name)
        return removed
