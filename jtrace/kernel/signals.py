"""Signals as a file descriptor, which also says who sent them, and threads that take none."""

import ctypes
import os
import signal
import struct
import threading
from collections.abc import Iterable
from typing import NamedTuple

from jtrace.kernel.syscalls import checked, libc, pidfd_send_signal, syscall

STOP_SIGNALS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
"""Those that can be caught."""

_SIGSET_BYTES = 128
_SIGINFO_BYTES = 128
_SIGNALFD_RECORD = struct.Struct("I4xiI32xQ72x")  # number, code, sender and value
_SIGINFO = struct.Struct("i4xi4xiIQ96x")  # number, code, sender, its user and value
_SI_QUEUE = -1


class Signal(NamedTuple):
    """A signal that has arrived."""

    number: int
    sender: int
    """A PID; 0 for the kernel, and for a process outside this PID namespace."""
    from_kernel: bool = False
    value: int | None = None
    """What `sigqueue` sent with it."""

    @property
    def is_queued(self) -> bool:
        """Whether it is a real-time signal. Two of any other kind merge while they are pending."""
        return self.number >= signal.SIGRTMIN


class SignalFile:
    """Blocks the signals in the calling thread, and in threads that it starts afterwards."""

    def __init__(self, numbers: Iterable[int]) -> None:
        numbers = set(numbers)
        self.earlier_mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        mask = sum(1 << (number - 1) for number in numbers).to_bytes(_SIGSET_BYTES, "little")
        flags = os.O_CLOEXEC | os.O_NONBLOCK
        self._fd = checked(libc.signalfd(-1, ctypes.c_char_p(mask), flags))

    def fileno(self) -> int:
        return self._fd

    def take(self) -> list[Signal]:
        try:
            data = os.read(self._fd, 64 * _SIGINFO_BYTES)
        except BlockingIOError:
            return []
        return [
            Signal(number, sender, code > 0, value if code == _SI_QUEUE else None)
            for number, code, sender, value in _SIGNALFD_RECORD.iter_unpack(data)
        ]

    def close(self) -> None:
        """Leaves the signals blocked: one that is pending must not cut the report short."""
        os.close(self._fd)


def send_on(pidfd: int, taken: Signal) -> None:
    """Sends a process the same signal, with its value if it has one."""
    if taken.value is None:
        pidfd_send_signal(pidfd, taken.number)
        return
    fields = _SIGINFO.pack(taken.number, _SI_QUEUE, os.getpid(), os.getuid(), taken.value)
    info = ctypes.create_string_buffer(fields)
    syscall("pidfd_send_signal", pidfd, taken.number, ctypes.addressof(info), 0)


def raise_with_default_action(number: int) -> None:
    """Stops or kills this process, though the signal be blocked or ignored. Any thread may call."""
    libc.signal(number, None)
    signal.pthread_kill(threading.get_ident(), number)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [number]))


def start_without_signals(thread: threading.Thread) -> None:
    """A signal that the thread took would never reach a `SignalFile`."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
