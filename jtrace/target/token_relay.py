"""The tracer's end of a command's output, when its phases come from printed tokens.

A process of its own reads the output, so that the command can still write when the tracer is dead
or stopped.
"""

import errno
import json
import os
import select
import signal
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress

from jtrace.target.helper_process import fork_helper
from jtrace.target.token_file import FileTap
from jtrace.target.token_pipe import NullTap, PipeTap
from jtrace.target.token_reporter import TokenReporter
from jtrace.target.token_scanner import Token, TokenScanner, compile_pattern
from jtrace.target.token_terminal import TerminalTap
from jtrace.target.user import User

_STDOUT, _STDERR = 1, 2
_MESSAGE_BYTES = 1 << 17
_QUEUE_BYTES = 8 << 20
_SO_SNDBUFFORCE = 32
URGENT_NICENESS = -15
_AT_EXIT_NS = 30_000_000
_FLUSH_REMEDY = (
    "If the program buffers its output, flush after each token (fflush(stdout), flush=True, "
    "$| = 1), or use jtrace's markers."
)
_PASSED_OVER_NOTE = (
    "Some tokens began no phase, as they were appended to the output file by another program or "
    "through /dev/stdout. If they are the command's, redirect with > or a pipe instead of >>."
)
_ENDING_SIGNALS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_LOOK_FOR_SIGNALS_MS = 100


def _open_tap() -> FileTap | PipeTap:
    """The way to follow standard output that changes least for the command."""
    if not os.get_inheritable(_STDOUT):  # a file of jtrace's own has taken its number
        raise OSError(errno.EBADF, "it is closed")
    status = os.fstat(_STDOUT)
    if stat.S_ISREG(status.st_mode):
        return FileTap()
    if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
        return PipeTap()
    if os.isatty(_STDOUT):
        return TerminalTap()
    if stat.S_ISCHR(status.st_mode) and status.st_rdev == os.stat(os.devnull).st_rdev:
        return NullTap()
    raise OSError(errno.ENODEV, "it is a device")


class TokenRelay:
    """Raises OSError if standard output cannot be followed."""

    def __init__(self, pattern: str, user: User | None) -> None:
        scanner = TokenScanner(compile_pattern(pattern))
        self._tap = tap = _open_tap()
        self._reader, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._done_fd, their_done_fd = os.pipe()
        self._facts: dict[str, int] = {}

        def read_output() -> None:
            # A token's time is when it is read, so that must not wait for a turn on a busy CPU.
            with suppress(PermissionError):
                os.nice(URGENT_NICENESS)
                theirs.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _QUEUE_BYTES)
            if user:
                user.become()
            tap.follow(reporter := TokenReporter(theirs, scanner, their_done_fd))
            reporter.sign_off()

        with theirs:
            self._pid = fork_helper(
                read_output, [_STDOUT, theirs.fileno(), their_done_fd, *tap.fds]
            )
        for fd in (their_done_fd, *tap.fds):
            os.close(fd)

    def flushing_variables(self) -> dict[str, str]:
        """They make C's stdio and Python flush, as they would on a terminal."""
        if os.isatty(_STDOUT):
            return {}
        inode = os.fstat(_STDOUT if self._tap.stdout is None else self._tap.stdout).st_ino
        return {"JTRACE_TOKENS": str(inode), "PYTHONUNBUFFERED": "1"}

    def become_stdout(self) -> None:
        """In the command's process."""
        if self._tap.stdout is not None:
            if self._tap.shares_stderr:
                os.dup2(self._tap.stdout, _STDERR)
            os.dup2(self._tap.stdout, _STDOUT)

    def hand_over(self) -> None:
        if self._tap.stdout is not None:
            os.close(self._tap.stdout)

    def wait_for_output(self) -> None:
        """Until a slow reader has the command's output, which must come before what follows it."""
        if self._tap.stdout is not None:
            poller = select.poll()
            poller.register(self._done_fd, select.POLLIN)
            while not (poller.poll(_LOOK_FOR_SIGNALS_MS) or _ENDING_SIGNALS & signal.sigpending()):
                pass

    def tokens(self) -> Iterator[Token]:
        with suppress(OSError):
            while message := self._reader.recv(_MESSAGE_BYTES):
                content = json.loads(message)
                if isinstance(content, dict):
                    self._facts = content
                    return
                yield from (Token(*token) for token in content)

    def ask_for_last_tokens(self) -> None:
        with suppress(OSError):
            self._reader.shutdown(socket.SHUT_WR)

    def stop_listening(self) -> None:
        with suppress(OSError):
            self._reader.shutdown(socket.SHUT_RDWR)

    @property
    def dropped(self) -> int:
        return self._facts.get("dropped", 0)

    def notes(self, end_ns: int) -> list[str]:
        facts = self._facts
        if not facts:
            return ["The command's output was not read to its end, so tokens may be missing."]
        if facts["too_slow"]:
            return ["The token pattern was too slow on this output, so later tokens are missing."]
        if facts["passed_over"]:
            return [_PASSED_OVER_NOTE]
        if bunched := facts["bunched"]:
            return [
                f"{bunched} of {facts['found']} tokens arrived together with another or with a "
                f"block of output, so their phases may start late. {_FLUSH_REMEDY}"
            ]
        may_have_waited = facts["found"] == 1 or not facts["last_ends_line"]
        # A busy tracer learns of the exit later than the process that reads the output.
        if may_have_waited and min(end_ns, facts["ended_ns"]) - facts["last_ns"] < _AT_EXIT_NS:
            return [f"The last token arrived as the command exited. {_FLUSH_REMEDY}"]
        return []

    def close(self) -> None:
        """A process that copies the output stays for as long as a descendant may write."""
        os.close(self._done_fd)
        self._reader.close()
        os.waitpid(self._pid, os.WNOHANG)
