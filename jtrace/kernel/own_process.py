"""What this process may do, and where it stands."""

import os

from jtrace.kernel.files import read_text

CAP_NET_ADMIN = 12
CAP_SYS_PTRACE = 19
CAP_SYS_ADMIN = 21
_FIRST_PID_NAMESPACE = 0xEFFFFFFC


def _status(label: str) -> str:
    words = (read_text("/proc/self/status") or "").partition(f"\n{label}:")[2].split()
    return words[0] if words else "0"


def has_capability(number: int) -> bool:
    return bool(int(_status("CapEff"), 16) >> number & 1)


def seccomp_filters() -> int:
    """Before Linux 5.9 there is only the mode, which then stands for one filter."""
    return int(_status("Seccomp_filters")) or min(1, int(_status("Seccomp")))


def sees_host_pids() -> bool:
    try:
        return os.stat("/proc/self/ns/pid").st_ino == _FIRST_PID_NAMESPACE
    except FileNotFoundError:  # a kernel with no PID namespaces, or no /proc
        return os.path.isdir("/proc/self")
