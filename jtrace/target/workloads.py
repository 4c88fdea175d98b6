"""Readable names for the cgroups of each window, from their paths and the host's files."""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from jtrace.model.step import Step
from jtrace.model.window import NEVER_NS, CgroupName, Window
from jtrace.target.naming.guests import Guest
from jtrace.target.naming.units import name_plain, name_unit

if TYPE_CHECKING:
    from jtrace.target.naming.layout import Layout
    from jtrace.target.naming.lookups import Lookups

# Those that have not run since this many others were named are forgotten.
REMEMBERED = 8192
_REMEMBERED_REMOVED = 1000
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 0.02, 0.25
# A node's thousands of pods are all new at the start.
_OUTER_WAIT_PER_QUESTION_S = 0.001
# A runtime may write a container's files after its first task has run.
_RETRIES_NS = tuple(seconds * 10**9 for seconds in (0, 1, 2, 4, 8, 16, 32))
_MAX_PIDS = 4
# No id of a container or a pod is shorter.
_ID_CHARS = 32
_HINTS = re.compile("slurm|lxc|machine|nspawn")
_MAX_NESTED_GUESTS = 4


def _outermost(parts: tuple[str, ...]) -> "Layout | Guest | None":
    """The container, pod, job or guest that holds the cgroup, and any others within it."""
    if not any(len(part) >= _ID_CHARS or _HINTS.search(part) for part in parts):
        return None
    # On use: start-up has no time to spare.
    from jtrace.target.naming import containers, pods, slurm

    for index in range(len(parts)):
        for kind in (pods.Pod, containers.Container, slurm.SlurmJob, Guest):
            if found := kind.at(parts, index):
                return found
    return None


def _name_by_path(
    parts: tuple[str, ...], outermost: "Layout | Guest | None", depth: int = 0
) -> CgroupName | None:
    """What runs inside a guest has its files in there, so its path must do."""
    if not isinstance(outermost, Guest):
        return outermost.from_path() if outermost else name_unit(parts)
    if depth == _MAX_NESTED_GUESTS:
        return outermost.name(None)
    inside = outermost.inside
    return outermost.name(_name_by_path(inside, _outermost(inside), depth + 1))


class _Entry:
    __slots__ = ("due_ns", "layout", "name", "tries")

    def __init__(self, path: str) -> None:
        parts = tuple(filter(None, path.split("/")))
        outermost = _outermost(parts)
        self.layout = None if isinstance(outermost, Guest) else outermost
        self.name = _name_by_path(parts, outermost) or name_plain(parts)
        self.due_ns = 0 if self.layout else NEVER_NS
        self.tries = 0


def _pids_in(window: Window, paths: Iterable[str]) -> Mapping[str, list[int]]:
    pids: dict[str, list[int]] = {path: [] for path in paths}
    for owner in reversed(window.accounts.owners):
        found, (_, pid, _, exited, _) = pids.get(owner.cgroup), owner.process
        if found is not None and pid and not exited and len(found) < _MAX_PIDS and pid not in found:
            found.append(pid)
    return pids


def _patience_s(window: Window, questions: int, *, has_new: bool) -> float:
    """A name that misses its window leaves that work under a stand-in, as a series of its own."""
    if window.warm_up or window.is_last:
        return _LONGEST_WAIT_S + _OUTER_WAIT_PER_QUESTION_S * questions
    return min(max(window.duration_ns / 4e9, _SHORTEST_WAIT_S), _LONGEST_WAIT_S) * has_new


class Workloads:
    """`root` is where the host's files are."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._recent: dict[str, _Entry] = {}
        self._older: dict[str, _Entry] = {}
        self._removed: deque[str] = deque()
        self._lookups: Lookups | None = None

    def _recall(self, path: str) -> _Entry:
        entry = self._older.pop(path) if path in self._older else _Entry(path)
        self._recent[path] = entry
        return entry

    def _forget(self, removed: Iterable[str]) -> None:
        """Not at once: a container's last joules and bytes may come after its end."""
        self._removed += removed
        while len(self._removed) > _REMEMBERED_REMOVED:
            self._recent.pop(self._removed.popleft(), None)

    def _look_up(self, window: Window, due: Mapping[str, _Entry]) -> dict[str, CgroupName]:
        from jtrace.target.naming.lookups import Lookups, Question

        lookups = self._lookups = self._lookups or Lookups(self._root)
        asked = []
        for path, pids in _pids_in(window, due).items() if due else ():
            if (layout := (entry := due[path]).layout) and lookups.ask(
                Question(path, layout, pids)
            ):
                entry.due_ns = 0 if layout.is_named_by_tasks else NEVER_NS
                asked.append(entry)
        has_new = any(not entry.tries for entry in asked)
        answers = lookups.answers(_patience_s(window, len(asked), has_new=has_new))
        names = {}
        for path, name, is_final in answers:
            if known := self._recent.get(path) or self._older.get(path):
                # A cgroup that has gone may have taken its files along.
                if known.name != name and known.layout and name != known.layout.from_path():
                    known.name = names[path] = name
                if is_final or known.tries == len(_RETRIES_NS):
                    known.layout, known.due_ns = None, NEVER_NS
                elif known.layout and known.layout.is_named_by_tasks:
                    known.tries = 1
                elif known.layout:
                    known.due_ns = window.end_ns + _RETRIES_NS[known.tries]
                    known.tries += 1
        return names

    def complete(self, step: Step) -> Step:
        """Names every cgroup that the step charges, and those whose names have improved."""
        window = step.window
        paths = {owner.cgroup for owner in window.accounts.owners}
        paths.update(traffic.cgroup for traffic in window.traffic)
        for piece in step.attribution.gpu_slices:
            paths.update(account.cgroup for account, _ in piece.charges)
        if len(self._recent) >= REMEMBERED + len(paths):
            self._older, self._recent = self._recent, {}
        find = self._recent.get
        entries = {path: find(path) or self._recall(path) for path in paths if path[:1] == "/"}
        names = {path: entry.name for path, entry in entries.items()}
        due = {path: entry for path, entry in entries.items() if entry.due_ns <= window.end_ns}
        if due or self._lookups:
            names |= self._look_up(window, due)
        self._forget(window.removed_cgroups)
        return step._replace(window=window._replace(cgroup_names=names))
