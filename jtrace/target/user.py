"""The user who called sudo."""

import ctypes
import os
import pwd
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from jtrace.kernel.syscalls import libc, syscall


class User(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    variables: dict[str, str]
    """Those that sudo set for root, as they are for this user."""

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """The environment for a program that runs as this user, and never for one of root's.

        It is the one in which they called sudo, if that can be found, with what was changed on
        purpose since. `own` is jtrace's.
        """
        from jtrace.target.sudo import callers_environment  # on use, for the sake of start-up

        callers = callers_environment(self.uid, own)
        return {**own, **self.variables} if callers is None else callers

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setresgid(self.gid, self.gid, self.gid)
        os.setresuid(self.uid, self.uid, self.uid)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Affects every thread, so it is for before the trace and after it."""
        groups, gid = os.getgroups(), os.getegid()
        os.setgroups(self.groups)
        os.setegid(self.gid)
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)

    @contextmanager
    def acting_on_files(self) -> Iterator[None]:
        """Affects this thread alone, so it is for during the trace."""
        groups = os.getgroups()
        _set_file_identity(self.uid, self.gid, self.groups)
        try:
            yield
        finally:
            _set_file_identity(os.geteuid(), os.getegid(), groups)


def _set_file_identity(uid: int, gid: int, groups: list[int]) -> None:
    numbers = (ctypes.c_uint * len(groups))(*groups)
    syscall("setgroups", len(groups), ctypes.addressof(numbers))  # libc's would reach every thread
    libc.setfsgid(ctypes.c_uint(gid))
    libc.setfsuid(ctypes.c_uint(uid))


def invoking_user(environment: Mapping[str, str]) -> User | None:
    """None unless this is root, by way of sudo, for someone else."""
    uid_text, gid_text = environment.get("SUDO_UID", ""), environment.get("SUDO_GID", "")
    if os.geteuid() or not uid_text.isdecimal() or not 0 < int(uid_text) < 2**32 - 1:
        return None
    uid = int(uid_text)
    gid = int(gid_text) if gid_text.isdecimal() and int(gid_text) < 2**32 - 1 else None
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        return User(uid, uid if gid is None else gid, [], {})
    gid = entry.pw_gid if gid is None else gid
    variables = {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name}
    return User(uid, gid, os.getgrouplist(entry.pw_name, gid), variables)
