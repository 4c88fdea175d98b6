"""Finding out where markers may have been missed, because code ran before it had probes."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from jtrace.collect.bpf.marked_files import FileId, MarkedFile, MarkedFiles
from jtrace.kernel import topology
from jtrace.kernel.code_log import Change, CodeLog, Exited, Forked, Mapped, Overflowed
from jtrace.kernel.file_places import FilePlace
from jtrace.target.hold import HOLD_LIMIT_S

_RING_BYTES = 64 * 1024
_MAX_SUSPECTS = 10_000


class LateMarkers:
    """The processes that had a marked file before they had probes in it.

    Each is a suspect until it turns out to have waited. Any thread may take the notes.
    """

    def __init__(self, *, can_hold: bool) -> None:
        self._can_hold = can_hold
        self._suspects: dict[tuple[int, FileId], tuple[str, float]] = {}
        self._lock = threading.Lock()

    def suspect(self, pid: int, files: Iterable[MarkedFile]) -> None:
        with self._lock:
            for file in files if len(self._suspects) < _MAX_SUSPECTS else ():
                self._suspects.setdefault((pid, file.id), (file.path, time.monotonic()))

    def clear(self, pid: int, files: Iterable[MarkedFile]) -> None:
        with self._lock:
            for file in files:
                self._suspects.pop((pid, file.id), None)

    def take_notes(self, *, is_last: bool) -> list[str]:
        """A suspect may yet ask to be held, so its note waits."""
        settled_at = time.monotonic() - (0 if is_last else HOLD_LIMIT_S)
        with self._lock:
            keys = [key for key, (_, since) in self._suspects.items() if since <= settled_at]
            paths = dict.fromkeys(self._suspects.pop(key)[0] for key in keys)
        why = (
            "a process could not be held until it had probes (as when it is static, setuid, in a "
            "sandbox or in a network namespace)"
            if self._can_hold
            else "only `jtrace run` can hold a new process until it has probes"
        )
        return [f"Markers in the first 100 ms of {path} may be missing: {why}." for path in paths]


class LoadedFiles:
    """Tells which marked files the target's processes load, even if they are gone at once."""

    def __init__(self, files: MarkedFiles, found: Callable[[int, MarkedFile], None]) -> None:
        self._files = files
        self._found = found
        self._parents: dict[int, int] = {}
        """For each process of the target, its parent's PID, or 0."""
        self._gone: list[int] = []
        self._log = CodeLog(_RING_BYTES)
        self.open_on_all_cpus()

    def open_on_all_cpus(self) -> None:
        """A CPU that has been offline logs nothing until then. It changes `descriptors`."""
        for cpu in topology.online_cpus():
            with suppress(OSError):  # it has gone offline
                self._log.open_on(cpu)

    def descriptors(self) -> list[int]:
        """One of them is readable when the log should be read."""
        return self._log.descriptors()

    def take_changes(self) -> list[Change]:
        """Call before the ledger's events are taken, which then name all processes in these."""
        return self._log.take()

    def add_member(self, pid: int) -> None:
        self._parents.setdefault(pid, 0)

    def remove_member(self, pid: int) -> None:
        """Takes effect once its last changes have been read."""
        self._gone.append(pid)

    def follow(self, changes: Iterable[Change]) -> None:
        gone, self._gone = self._gone, []
        unmarked: set[tuple[int, int]] = set()
        for change in changes:
            if isinstance(change, Mapped):
                if change.pid in self._parents and (change.device, change.inode) not in unmarked:
                    self._look_at(change, unmarked)
            elif isinstance(change, Forked) and change.parent_pid in self._parents:
                self._parents[change.pid] = change.parent_pid
            elif isinstance(change, Exited):
                self._parents.pop(change.pid, None)
            elif isinstance(change, Overflowed):
                gone += (pid for pid in self._parents if not os.path.exists(f"/proc/{pid}"))
        for pid in gone:
            self._parents.pop(pid, None)

    def _look_at(self, change: Mapped, unmarked: set[tuple[int, int]]) -> None:
        # The process may be gone, and then another one's root has to stand in for its own.
        for pid in (change.pid, self._parents[change.pid], os.getpid()) if change.inode else ():
            place = FilePlace(f"/proc/{pid}", change.path)
            if status := place.status(change.inode):
                if mapped := self._files.at(place, status):
                    self._found(change.pid, mapped.file)
                else:
                    unmarked.add((change.device, change.inode))
                return

    def close(self) -> None:
        self._log.close()
