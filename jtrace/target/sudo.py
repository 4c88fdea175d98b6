"""The environment of the user who called sudo.

sudo gives its command a new environment, but its own process still holds the one that it was
started with. That is the user's text: give it to nothing that runs as root.
"""

import glob
import os
import pwd
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from jtrace.kernel.files import read_text
from jtrace.target.inherited import initial_environment

_AT_UID, _AT_EUID = 11, 12
_SYSTEM_FOLDERS = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"
_SUDOERS = ("/etc/sudoers", "/etc/sudoers.d/*")
_PAM_FILES = ("/etc/environment", "/etc/default/locale")
_ALWAYS_SUDOS = re.compile(
    r"SUDO_(COMMAND|USER|UID|GID|HOME|TTY)|XDG_SESSION_(ID|CLASS|TYPE)"  # the last by pam_systemd
)


class _Call(NamedTuple):
    """What a sudo process was given, and what it passed on."""

    environment: dict[str, str]
    words: list[str]
    passed_on: dict[str, str]


def _ancestors() -> Iterator[int]:
    pid = os.getpid()
    while pid:
        yield pid
        with open(f"/proc/{pid}/stat", "rb") as file:
            _state, parent, *_ = file.read().rpartition(b")")[2].split()
        pid = int(parent)


def _uids_at_exec(pid: int) -> tuple[int, int]:
    """The real and the effective one. sudo has changed both since."""
    with open(f"/proc/{pid}/auxv", "rb") as file:
        entries = dict(struct.iter_unpack("LL", file.read()))
    return entries[_AT_UID], entries[_AT_EUID]


def _find_call(uid: int) -> _Call | None:
    """The nearest ancestor that root did not start, if this user started it as set-UID root.

    Neither its name nor SUDO_UID is trusted, so no user can be handed another's variables.
    """
    child = os.getpid()
    with suppress(OSError, KeyError, struct.error):
        for pid in _ancestors():
            real, effective = _uids_at_exec(pid)
            if (real, effective) == (uid, 0):
                with open(f"/proc/{pid}/cmdline", "rb") as file:
                    words = os.fsdecode(file.read()).split("\0")
                return _Call(initial_environment(pid), words, initial_environment(child))
            if real:
                break
            child = pid
    return None


def _settings_for_root() -> set[tuple[str, str]]:
    """The variables, with their values, that sudo and PAM make for root."""
    settings = {("TERM", "unknown"), ("XDG_RUNTIME_DIR", "/run/user/0")}
    settings.add(("DBUS_SESSION_BUS_ADDRESS", "unix:path=/run/user/0/bus"))
    with suppress(KeyError):
        root = pwd.getpwuid(0)
        settings |= {("HOME", root.pw_dir), ("SHELL", root.pw_shell)}
        settings |= {(name, root.pw_name) for name in ("USER", "LOGNAME", "USERNAME")}
        settings |= {("MAIL", f"/var/{folder}/{root.pw_name}") for folder in ("mail", "spool/mail")}
    for path in _PAM_FILES:
        lines = re.findall(r"^\s*(?:export\s+)?(\w+)=(.*)", read_text(path) or "", re.MULTILINE)
        settings |= {(name, value.strip("\"'")) for name, value in lines}
    return settings


def _secure_folders() -> set[str]:
    """Those that sudo may have put in PATH."""
    paths = [_SYSTEM_FOLDERS]
    for file in (file for pattern in _SUDOERS for file in glob.glob(pattern)):
        paths += re.findall(r'^[^#\n]*secure_path\s*=\s*"?([^"\s,]+)', read_text(file) or "", re.M)
    return {folder for path in paths for folder in path.split(":")}


def _merged_path(callers: str, own: str) -> str:
    """The caller's PATH, within what a script between sudo and jtrace has added to sudo's."""
    if f":{callers}:" in f":{own}:" and set(callers.split(":")) - _secure_folders():
        return own  # sudo has left it alone
    secure, folders = _secure_folders(), own.split(":")
    before = list(takewhile(lambda folder: folder not in secure, folders))
    known = secure | {*before, *callers.split(":")}
    return ":".join([*before, callers, *(folder for folder in folders if folder not in known)])


def callers_environment(uid: int, own: Mapping[str, str]) -> dict[str, str] | None:
    """The environment in which this user called sudo. None if that sudo is no ancestor.

    `own` is the present one. What was changed in it on purpose stays changed, whether by
    `sudo NAME=VALUE`, by a script between sudo and jtrace, or by a program that uses the API.
    """
    if not (call := _find_call(uid)):
        return None
    unset = call.passed_on.keys() - own.keys()
    environment = {name: value for name, value in call.environment.items() if name not in unset}
    for_root = _settings_for_root()
    for name, value in own.items():
        if f"{name}={value}" in call.words:
            environment[name] = value
        elif name == "PATH" and name in environment:
            environment[name] = _merged_path(environment[name], value)
        elif not _ALWAYS_SUDOS.fullmatch(name) and (name, value) not in for_root:
            environment[name] = value
    return environment
