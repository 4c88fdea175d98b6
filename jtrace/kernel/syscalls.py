"""System calls that Python's standard library lacks, in every build or in some.

A Python that was compiled against an old C library, as conda-forge's are, has no `os.pidfd_open`,
`os.memfd_create` or `signal.pidfd_send_signal`, whatever kernel it runs on.
"""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

_NUMBERS_BY_MACHINE = {
    "x86_64": {
        "bpf": 321,
        "memfd_create": 319,
        "perf_event_open": 298,
        "setgroups": 116,
        "uprobe": 336,
        "waitid": 247,
    },
    "aarch64": {
        "bpf": 280,
        "memfd_create": 279,
        "perf_event_open": 241,
        "setgroups": 159,
        "waitid": 95,
    },
}
_NUMBERS = {
    "open_tree": 428,
    "openat2": 437,
    "pidfd_open": 434,
    "pidfd_send_signal": 424,
    **_NUMBERS_BY_MACHINE.get(os.uname().machine, {}),
}
_MFD_CLOEXEC = 1


def checked(result: int) -> int:
    """Turns libc's -1 into an OSError."""
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def syscall(name: str, *arguments: int) -> int:
    return checked(libc.syscall(*map(ctypes.c_long, (_NUMBERS[name], *arguments))))


def pidfd_open(pid: int) -> int:
    """A descriptor of the process, which becomes readable when it exits."""
    return syscall("pidfd_open", pid, 0)


def pidfd_send_signal(pidfd: int, number: int) -> None:
    syscall("pidfd_send_signal", pidfd, number, 0, 0)


def memfd_create(name: str) -> int:
    """A descriptor of a new file in memory, which is closed at exec."""
    text = ctypes.create_string_buffer(name.encode())
    return syscall("memfd_create", ctypes.addressof(text), _MFD_CLOEXEC)
