"""What this kernel's BPF can do, found by trying: distributions backport."""

import errno
import os
import struct
from typing import NamedTuple

from jtrace.errors import NoBpfError
from jtrace.kernel import bpf_syscall
from jtrace.kernel.bpf_syscall import ProbePoint, RefusedProgramError
from jtrace.kernel.syscalls import syscall

BTF_PATH = "/sys/kernel/btf/vmlinux"

KPROBE = 2
_RAW_TRACEPOINT = 17
_SLEEPABLE = 1 << 4


def _instruction(code: int, registers: int = 0, offset: int = 0, constant: int = 0) -> bytes:
    return struct.pack("BBhi", code, registers, offset, constant)


RETURN_ZERO = _instruction(0xB7) + _instruction(0x95)
_FETCH_AND_ADD = (
    _instruction(0x7A, 0x0A, -8)  # stack[-8] = 0
    + _instruction(0xB7, 0x01)  # r1 = 0
    + _instruction(0xDB, 0x1A, -8, 0x01)  # r1 = fetch_and_add(stack[-8], r1)
)
_CALL_PERF_EVENT_READ_VALUE = _instruction(0x85, constant=55)
_READ_KERNEL_MEMORY = (
    _instruction(0xBF, 0xA1)  # r1 = stack
    + _instruction(0x07, 0x01, constant=-8)  # r1 -= 8
    + _instruction(0xB7, 0x02, constant=8)  # r2 = 8
    + _instruction(0xB7, 0x03)  # r3 = 0
    + _instruction(0x85, constant=113)  # bpf_probe_read_kernel(r1, r2, r3)
)


class BpfFeatures(NamedTuple):
    sleepable_uprobes: bool
    """Linux 6.0: a marker can read a name from a page that is not yet in memory."""
    multi_uprobes: bool
    """Linux 6.10: one link for all of a file's markers, in all of a process's threads."""
    fetch_atomics: bool
    """Linux 5.18 on arm64."""
    counter_times: bool
    """bpf_perf_event_read_value, which Debian's 6.12.122 refuses."""
    call_probes: bool
    """Linux 7.3 on x86-64: a probe on a 10-byte no-op becomes a call, with no trap."""


def _refusal(kind: int, code: bytes, flags: int = 0) -> str | None:
    try:
        os.close(bpf_syscall.load_program(kind, code + RETURN_ZERO, flags=flags))
    except (RefusedProgramError, PermissionError) as error:
        return str(error.strerror)
    return None


def _link_error(pid: int) -> int | None:
    try:
        program = bpf_syscall.load_program(
            KPROBE, RETURN_ZERO, attach_type=bpf_syscall.ATTACH_UPROBE_MULTI
        )
    except (RefusedProgramError, PermissionError):
        return None
    try:
        os.close(bpf_syscall.link_uprobes(program, "/", [ProbePoint(0, 0, 0)], pid=pid))
    except OSError as error:
        return error.errno
    finally:
        os.close(program)
    return None


def _has_counter_times() -> bool:
    # The call has no arguments, so it is always refused. The reason tells.
    reason = _refusal(_RAW_TRACEPOINT, _CALL_PERF_EVENT_READ_VALUE) or ""
    return not any(words in reason for words in ("cannot use helper", "unknown func"))


def _has_call_probes() -> bool:
    try:
        syscall("uprobe")
    except KeyError:
        return False
    except OSError as error:
        # ENXIO is from the kernels whose call could overwrite the program's stack.
        return error.errno == errno.EPROTO
    return False


def require_btf() -> None:
    if not os.path.exists(BTF_PATH):
        raise NoBpfError(
            f"this kernel offers no BTF ({BTF_PATH} is missing)",
            "mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y",
        )


def _explained(error: OSError) -> NoBpfError:
    """Why the kernel would not load even an empty program."""
    if error.errno == errno.ENOSYS:
        return NoBpfError(
            "this kernel has no bpf system call", "boot one built with CONFIG_BPF_SYSCALL=y"
        )
    if error.errno != errno.EPERM:
        return NoBpfError(
            f"the kernel refuses every tracing program ({os.strerror(error.errno or 0)})",
            "allow BPF in the SELinux or AppArmor policy, or boot a kernel built with "
            "CONFIG_BPF_EVENTS=y",
        )
    if os.geteuid():
        return NoBpfError("BPF needs root", 'run it as: sudo "$(command -v jtrace)" ...')
    return NoBpfError(
        "the kernel refuses BPF even to root here, as in an ordinary container",
        "run jtrace on the host, or start the container with --privileged",
    )


def require_bpf() -> None:
    """A quick check for the usual obstacles. The kernel may still refuse the ledger itself."""
    require_btf()
    try:
        os.close(bpf_syscall.load_program(_RAW_TRACEPOINT, RETURN_ZERO))
    except OSError as error:
        if error.errno == errno.EMFILE:
            raise
        raise _explained(error) from error
    if _refusal(_RAW_TRACEPOINT, _READ_KERNEL_MEMORY) is not None:
        raise NoBpfError(
            "the kernel is in lockdown, and does not let BPF read its memory",
            "boot with lockdown=integrity in place of lockdown=confidentiality",
        )


def probe_features() -> BpfFeatures:
    require_bpf()
    return BpfFeatures(
        sleepable_uprobes=_refusal(KPROBE, b"", _SLEEPABLE) is None,
        # Only a kernel that knows the link gets as far as objecting to the folder.
        # "bpf: fix multi-uprobe PID filtering logic" also made a negative PID the first fault.
        multi_uprobes=_link_error(0) == errno.EBADF and _link_error(-1) == errno.EINVAL,
        fetch_atomics=_refusal(_RAW_TRACEPOINT, _FETCH_AND_ADD) is None,
        counter_times=_has_counter_times(),
        call_probes=_has_call_probes(),
    )
