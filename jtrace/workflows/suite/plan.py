"""What a suite is to run: builds, and executables in them."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jtrace.errors import UsageError
from jtrace.model.settings import Settings
from jtrace.model.text import decode_path
from jtrace.target.user import User
from jtrace.workflows.config import nearest, shown

STEPS = ("test", "time", "counters", "energy", "stacks", "script", "archive")
MAX_EXECUTABLES = 1000
MAX_REPEAT = 1000
DEFAULT_TIMEOUT_S = 600.0
MIN_TIMEOUT_S, MAX_TIMEOUT_S = 0.01, 86_400.0

_KEYS = ("path", "name", "args", "cwd", "timeout_s")
# The other surrogates stand for bytes that are not UTF-8.
_NOT_FOR_THE_SYSTEM = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


class Build(NamedTuple):
    name: str
    folder: str


class Executable(NamedTuple):
    name: str
    path: str
    """From its build's folder, unless it is absolute."""
    args: tuple[str, ...] = ()
    cwd: str | None = None
    timeout_s: float | None = None


class Pair(NamedTuple):
    build: Build
    executable: Executable

    @property
    def names(self) -> tuple[str, str]:
        return self.build.name, self.executable.name

    @property
    def command(self) -> list[str]:
        return [os.path.join(self.build.folder, self.executable.path), *self.executable.args]


class Conditions(NamedTuple):
    settings: Settings
    user: User | None
    repeat: int
    timeout_s: float
    cwd: str | None = None
    """For executables that have none of their own. None is the build's folder."""


def as_text(value: object, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or _NOT_FOR_THE_SYSTEM.search(text):
        raise UsageError(f"{what} cannot be {shown(value)}", "give it as text, in quotes")
    return text


def as_folder(value: object, what: str, start: str = "") -> str:
    path = os.path.join(start, as_text(value, what))
    if not os.path.isdir(path):
        raise UsageError(f"{what}, {path!r}, is not a folder", "check its spelling")
    return os.path.abspath(path)


def as_timeout_s(value: object, what: str) -> float:
    seconds = value if isinstance(value, int | float) and not isinstance(value, bool) else 0
    if MIN_TIMEOUT_S <= seconds <= MAX_TIMEOUT_S:
        return float(seconds)
    raise UsageError(
        f"{what} cannot be {shown(value)}",
        f"give a number of seconds from {MIN_TIMEOUT_S} to {MAX_TIMEOUT_S:,.0f}, without quotes",
    )


def checked_settings(settings: Settings) -> Settings:
    if settings.stacks and settings.stacks.archive:
        raise UsageError("a suite makes an archive for each executable", "name no folder for one")
    return settings


def build_of(folder: object, name: object = None) -> Build:
    path = as_folder(folder, "the build")
    name = os.path.basename(path) or "/" if name is None else name
    return Build(decode_path(as_text(name, "a build's name")), path)


def refuse_twins(names: Iterable[str], kind: str, remedy: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(f"{count} {kind} are named {name!r}", remedy)


def as_args(value: object, what: str) -> tuple[str, ...]:
    try:
        words = shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise UsageError(
            f"{what} cannot be split into words ({str(error).lower()})", "quote as for a shell"
        ) from None
    if not isinstance(words, list | tuple):
        raise UsageError(f"{what} cannot be {shown(value)}", 'give a list: ["--size", "100"]')
    # A float or a date may not print as it was written.
    return tuple(
        str(word) if word == "" or type(word) is int else as_text(word, f"an item of {what}")
        for word in words
    )


def _from_build(path: str, builds: Sequence[Build]) -> str:
    """It may also lead into a build from outside, as a shell completes it."""
    if not os.path.isabs(path) and any(os.path.lexists(f"{b.folder}/{path}") for b in builds):
        return path
    for build in builds:
        inner = os.path.relpath(path, build.folder)
        if inner.split("/")[0] != ".." and (os.path.isabs(path) or os.path.isfile(path)):
            return inner
    return path


def _executable(item: object, builds: Sequence[Build], where: str, start: str) -> Executable:
    table = item if isinstance(item, Mapping) else {"path": item}
    for key in table:
        if key not in _KEYS:
            meant = nearest(str(key), _KEYS)
            remedy = f"did you mean {meant!r}?" if meant else f"the keys are {', '.join(_KEYS)}"
            raise UsageError(f"unknown key {shown(key)} in {where}", remedy)
    if "path" not in table:
        raise UsageError(f"{where} has no path", 'add one, from the build\'s folder: path = "app"')
    path = os.path.normpath(as_text(table["path"], f"the path of {where}"))
    path = _from_build(path, builds)
    cwd, timeout_s = table.get("cwd"), table.get("timeout_s")
    return Executable(
        decode_path(as_text(table.get("name", path), f"the name of {where}")),
        path,
        as_args(table.get("args", ()), f"the args of {where}"),
        None if cwd is None else as_folder(cwd, f"the cwd of {where}", start),
        None if timeout_s is None else as_timeout_s(timeout_s, f"the timeout_s of {where}"),
    )


def executables_of(
    items: Sequence[object], builds: Sequence[Build], origin: str = "", start: str = ""
) -> list[Executable]:
    """Each item is a path, or a table. A relative `cwd` counts from `start`."""
    if len(items) > MAX_EXECUTABLES:
        raise UsageError(f"{len(items):,} executables are too many", f"{MAX_EXECUTABLES:,} fit")
    executables = [
        _executable(item, builds, f"executable {number}{origin}", start)
        for number, item in enumerate(items, 1)
    ]
    refuse_twins((each.name for each in executables), "executables", "give each its own name")
    return executables
