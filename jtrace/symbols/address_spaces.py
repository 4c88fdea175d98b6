"""What code each process had mapped, and when."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable
from itertools import count
from typing import TYPE_CHECKING

from jtrace.kernel.code_log import Change, Executed, Exited, Forked, Mapped, Overflowed
from jtrace.kernel.processes import process_folder

if TYPE_CHECKING:
    from jtrace.kernel.path_handles import Handle
    from jtrace.symbols.modules import Module
    from jtrace.symbols.perf_maps import PerfMap

_MAX_LOGGED_REGIONS = 4096
_CHECKS_PER_CALL = 8
_MAX_MAPS_BYTES = 16 * 2**20
_CODE_LINE = re.compile(rb"^(\w+)-(\w+) ..x. (\w+) \S+ (\d+) *(.*)", re.MULTILINE)
_GENERATED = (b"//", b"/memfd:", b"/dev/zero", b"/anon_hugepage", b"/SYSV")

_versions = count()


class Region:
    __slots__ = ("end", "is_file", "mapped", "module", "was_sought")

    def __init__(self, mapped: Mapped) -> None:
        self.mapped = mapped
        self.end = mapped.start + mapped.size
        self.is_file = mapped.path.startswith(b"/") and not mapped.path.startswith(_GENERATED)
        self.module: Module | None = None
        self.was_sought = False

    @property
    def holds_file(self) -> bool:
        return bool(self.module and self.module.handle)

    def release_file(self) -> None:
        """It is sought again if a sample needs it, as one of a forked child may."""
        if self.holds_file:
            self.module, self.was_sought = None, False


def _regions_in_proc(pid: int) -> list[Region]:
    try:
        with open(f"{process_folder(pid)}/maps", "rb") as file:
            text = file.read(_MAX_MAPS_BYTES)
    except OSError:
        return []
    regions = []
    for *numbers, inode, path in _CODE_LINE.findall(text):
        start, end, offset = (int(number, 16) for number in numbers)
        regions.append(Region(Mapped(0, pid, start, end - start, offset, 0, int(inode), 0, path)))
    return regions


class AddressSpace:
    """A process's code, from its fork or exec to its next exec."""

    def __init__(self, pid: int, since_ns: int, parent_pid: int = 0) -> None:
        self.pid, self.since_ns, self.parent_pid = pid, since_ns, parent_pid
        self.until_ns: int | None = None
        self.logged: list[Region] = []
        self.older: list[Region] | None = None
        """Those from before the log. None until /proc has been read for them."""
        self.forked_from: AddressSpace | None = None
        self.roots: list[Handle] = []
        self.perf_map: PerfMap | None = None
        self.version = next(_versions)
        """No other state of any address space has the same."""

    @property
    def regions(self) -> list[Region]:
        return [*self.logged, *(self.older or ())]

    def note_change(self) -> None:
        self.version = next(_versions)

    def add(self, region: Region) -> None:
        start = region.mapped.start
        overlapping = (
            r for r in reversed(self.logged) if r.mapped.start < region.end and start < r.end
        )
        below = next(overlapping, None)
        # A JIT compiler may change the protection of its pages all the time.
        if (
            below
            and not region.is_file
            and below.mapped.path == region.mapped.path
            and below.mapped.start <= start
            and region.end <= below.end
        ):
            return
        if len(self.logged) >= _MAX_LOGGED_REGIONS:
            self.logged, self.older, self.forked_from = [], None, None
        self.logged.append(region)
        self.note_change()

    def is_settled_at(self, time_ns: int) -> bool:
        return not self.logged or self.logged[-1].mapped.time_ns <= time_ns

    def region_at(self, address: int, time_ns: int) -> Region | None:
        for regions in (reversed(self.logged), self.older or ()):
            for region in regions:
                if region.mapped.start <= address < region.end and region.mapped.time_ns <= time_ns:
                    return region
        return None


class AddressSpaces:
    def __init__(self, take_changes: Callable[[], Iterable[Change]]) -> None:
        self._take_changes = take_changes
        self._by_pid: dict[int, list[AddressSpace]] = {}
        self._ending: set[int] = set()
        self._unchecked: deque[int] = deque()
        self.overflows = 0

    def catch_up(self) -> None:
        for change in self._take_changes():
            if isinstance(change, Overflowed):
                self._distrust_log()
            elif change.pid:  # else it is outside this PID namespace
                self._apply(change)

    def _distrust_log(self) -> None:
        self.overflows += 1
        self._by_pid.clear()
        self._ending.clear()

    def _latest(self, pid: int) -> AddressSpace:
        if pid not in self._by_pid:
            self._by_pid[pid] = [AddressSpace(pid, 0)]
        return self._by_pid[pid][-1]

    def _end(self, pid: int, time_ns: int) -> None:
        if pid in self._by_pid:
            self._by_pid[pid][-1].until_ns = time_ns
            self._ending.add(pid)

    def _begin(self, space: AddressSpace) -> None:
        self._end(space.pid, space.since_ns)
        self._by_pid.setdefault(space.pid, []).append(space)

    def _apply(self, change: Mapped | Forked | Executed | Exited) -> None:
        if isinstance(change, Mapped):
            self._latest(change.pid).add(Region(change))
        elif isinstance(change, Exited):
            self._end(change.pid, change.time_ns)
        elif isinstance(change, Executed):
            space = AddressSpace(change.pid, change.time_ns, self._latest(change.pid).parent_pid)
            space.older = []
            self._begin(space)
        else:
            space = AddressSpace(change.pid, change.time_ns, change.parent_pid)
            if change.parent_pid:
                parent = self._latest(change.parent_pid)
                space.logged, space.older = parent.logged.copy(), parent.older
                space.forked_from = parent
            self._begin(space)

    def _read_older(self, space: AddressSpace) -> list[Region]:
        """/proc is of use only until the process execs, or its PID is used again."""
        if space.older is None:
            regions = _regions_in_proc(space.pid)
            self.catch_up()
            if space is not self._latest(space.pid) or not regions:
                parent = space.forked_from
                regions = self._read_older(parent) if parent else []
            space.older = regions
            space.note_change()
        return space.older

    def at(self, pid: int, time_ns: int) -> AddressSpace:
        if pid not in self._by_pid:
            self._ending.add(pid)  # its exit may be in the past
        self._latest(pid)
        spaces = self._by_pid[pid]
        space = next((each for each in reversed(spaces) if each.since_ns <= time_ns), None)
        if space is None:
            space = AddressSpace(pid, 0)
        self._read_older(space)
        return space

    def find_unmapped(self) -> list[Region]:
        """Regions whose file is still held though it is no longer mapped, as after `dlclose`.

        The kernel does not log that, so each call looks at a few processes in turn.
        """
        self._unchecked = self._unchecked or deque(self._by_pid)
        unmapped: list[Region] = []
        checks = 0
        while self._unchecked and checks < _CHECKS_PER_CALL:
            if not (spaces := self._by_pid.get(self._unchecked.popleft())):
                continue
            space = spaces[-1]
            if held := [region for region in space.regions if region.holds_file]:
                checks += 1
                if inodes := {region.mapped.inode for region in _regions_in_proc(space.pid)}:
                    unmapped += (region for region in held if region.mapped.inode not in inodes)
        return unmapped

    def forget_ended_before(self, time_ns: int) -> None:
        for pid in list(self._ending):
            *earlier, latest = self._by_pid[pid]
            kept = [space for space in earlier if (space.until_ns or 0) >= time_ns]
            for space in earlier[: len(earlier) - len(kept)]:
                _let_go(space)
            self._by_pid[pid] = [*kept, latest]
            if kept or (latest.until_ns or 0) >= time_ns:
                continue
            # Its first thread may have left others behind.
            if not os.path.exists(f"/proc/{pid}"):
                _let_go(self._by_pid.pop(pid)[0])
            elif latest.until_ns:
                continue
            self._ending.remove(pid)


def _let_go(space: AddressSpace) -> None:
    """Its children may still refer to it, but must not keep its mounts or its ancestors."""
    space.roots, space.forked_from = [], None
