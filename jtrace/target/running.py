"""Targets that exist already: a process with its descendants, or a cgroup with those below it."""

import errno
import os
import select

from jtrace.errors import JtraceError
from jtrace.kernel.cgroups import Hierarchy, find_by_id, mounted_hierarchies
from jtrace.kernel.files import read_text
from jtrace.kernel.processes import thread_name
from jtrace.kernel.syscalls import pidfd_open
from jtrace.model.settings import Scope
from jtrace.model.text import decode_path, decode_task_name
from jtrace.target.protocol import Target


def has_exited(pidfd: int) -> bool:
    poller = select.poll()
    poller.register(pidfd, select.POLLIN)
    return bool(poller.poll(0))


def _no_such_process(pid: int) -> JtraceError:
    for line in (read_text(f"/proc/{pid}/status") or "").splitlines():
        if line.startswith("Tgid:") and (owner := int(line.split()[1])) != pid:
            return JtraceError(f"{pid} is a thread of process {owner}", f"use --pid {owner}")
    return JtraceError(
        f"there is no process with PID {pid}", "find the right one with: pgrep -a NAME"
    )


class RunningProcess(Target):
    def __init__(self, pid: int) -> None:
        try:
            self._pidfd = self.exit_fd = pidfd_open(pid)
        except OSError as error:
            if error.errno not in (errno.ESRCH, errno.ENOENT, errno.EINVAL):
                raise
            raise _no_such_process(pid) from error
        if self.has_ended():
            self.close()
            raise JtraceError(f"process {pid} has already exited", "attach to one that is running")
        self.scope = Scope("tree", pid)
        name = decode_task_name(thread_name(pid, pid))
        self.description = f"PID {pid} ({name or '?'})"

    def has_ended(self) -> bool:
        return has_exited(self._pidfd)

    def close(self) -> None:
        os.close(self._pidfd)
        if self.channel:
            self.channel.close()


def _find_cgroup(path: str) -> tuple[Hierarchy, str]:
    """`path` is a folder in a cgroup file system, or a path as /proc/PID/cgroup gives it."""
    hierarchies = mounted_hierarchies()
    hierarchies.sort(key=lambda h: (h.number != 0, "cpuacct" not in h.controllers))
    candidates = [(hierarchy, path) for hierarchy in hierarchies]
    candidates += [(hierarchy, hierarchy.folder(path)) for hierarchy in hierarchies]
    for hierarchy, folder in candidates if path else ():
        if (
            os.path.isdir(folder)
            and os.stat(folder).st_dev == os.stat(hierarchy.mount_point).st_dev
        ):
            return hierarchy, os.path.realpath(folder)
    raise JtraceError(
        f"there is no cgroup {path!r}",
        "give its folder under /sys/fs/cgroup, or its path from /proc/PID/cgroup",
    )


class RunningCgroup(Target):
    def __init__(self, path: str) -> None:
        hierarchy, self._folder = _find_cgroup(path)
        self.scope = Scope("cgroup", 0, hierarchy.number, os.stat(self._folder).st_ino)
        shown = find_by_id(hierarchy, self.scope.cgroup_id) or self._folder
        self.description = f"cgroup {decode_path(shown)}"

    def has_ended(self) -> bool:
        try:
            return os.stat(self._folder).st_ino != self.scope.cgroup_id
        except OSError:
            return True
