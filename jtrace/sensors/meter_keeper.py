"""A process that runs a meter's command, and ends all that it started once jtrace is gone.

It is run as a script, with the standard library alone. Its input is one line of JSON, then
orders; that input ends when jtrace does, in whatever way. It answers each run with an exit code.
"""

import ctypes
import json
import os
import select
import signal
import sys
from contextlib import suppress
from typing import Any, NoReturn

START = b"s"
KILL = b"k"

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SYS_PIDFD_OPEN = 434


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _pidfd_open(pid: int) -> int:
    return int(ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0))))


def _become_command(job: dict[str, Any], output_fd: int) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output_fd, 1)
        if job["identity"]:
            uid, gid, groups = job["identity"]
            os.setgroups(groups)
            os.setresgid(gid, gid, gid)
            os.setresuid(uid, uid, uid)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execve("/bin/sh", ["sh", "-c", job["command"]], job["environment"])
    finally:
        os._exit(126)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


def _kill_group(leader: int) -> None:
    for kill in (os.killpg, os.kill):  # it may not have its own group yet
        with suppress(OSError):
            kill(leader, signal.SIGKILL)


def _end_descendants() -> None:
    """Orphans become this process's children, so even those that left their session are found."""
    with suppress(ChildProcessError):
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for pid in _children():
                    _kill_group(pid)
                os.wait()


def _run(job: dict[str, Any], output_fd: int) -> int | None:
    """None once jtrace is gone."""
    if not (pid := os.fork()):
        _become_command(job, output_fd)
    pidfd = _pidfd_open(pid)
    is_gone = 0 in select.select([0, pidfd], [], [])[0] and not os.read(0, 1)
    os.close(pidfd)
    _kill_group(pid)
    while (ended := os.wait())[0] != pid:
        pass
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    code = os.waitstatus_to_exitcode(ended[1])
    return None if is_gone else code if code >= 0 else 128 - code


def _keep(output_fd: int) -> None:
    os.set_inheritable(output_fd, False)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with open(0, "rb", buffering=0) as orders:
        job = json.loads(orders.readline())
        try:
            while order := orders.read(1):
                if order == START:
                    if (code := _run(job, output_fd)) is None:
                        break
                    os.write(1, str(code).encode())
        finally:
            _end_descendants()


if __name__ == "__main__":
    _keep(int(sys.argv[1]))
