"""Telling the tracer of the tokens in a command's output, from the process that reads it."""

import json
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from jtrace.target.token_scanner import Token, TokenScanner

_TOKENS_PER_MESSAGE = 16
_SCAN_LIMIT_S = 0.25
# A write this large is a buffer that has filled, not a line.
_BUFFER_BYTES = 4000
_REST_S = 0.001


class _SlowPatternError(Exception):
    pass


def _give_up(*_: object) -> NoReturn:
    raise _SlowPatternError


class TokenReporter:
    """Its descriptor becomes readable when the tracer wants the last tokens, or is gone."""

    def __init__(self, tracer: socket.socket, scanner: TokenScanner, done_fd: int) -> None:
        self._tracer: socket.socket | None = tracer
        self._scanner: TokenScanner | None = scanner
        self._done_fd = done_fd
        self._scanned_ns = 0
        self._is_streaming = False
        self._facts = {
            "found": 0,
            "dropped": 0,
            "bunched": 0,
            "last_ns": 0,
            "last_ends_line": 0,
            "ended_ns": 0,
            "too_slow": 0,
            "passed_over": 0,
        }
        signal.signal(signal.SIGVTALRM, _give_up)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])

    def fileno(self) -> int:
        assert self._tracer
        return self._tracer.fileno()

    @contextmanager
    def _time_limit(self) -> Iterator[None]:
        """Gives the pattern up if the block takes too long."""
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _SCAN_LIMIT_S)
            yield
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except _SlowPatternError:
            self._scanner, self._facts["too_slow"] = None, 1

    def pass_over(self, data: bytes) -> None:
        """For text that may be another program's. Its tokens begin no phase, but get a note."""
        if self._scanner and not self._facts["passed_over"]:
            with self._time_limit():
                self._facts["passed_over"] = self._scanner.has_token(data)

    def scan(self, data: bytes) -> None:
        """Empty data ends the output."""
        if not (self._scanner and self._tracer):
            return
        now_ns = time.monotonic_ns()
        tokens: list[Token] = []
        with self._time_limit():
            tokens = self._scanner.feed(data, now_ns)
        self._is_streaming = not tokens and now_ns - self._scanned_ns < 2e9 * _REST_S
        self._scanned_ns = now_ns
        if tokens:
            self._facts["found"] += len(tokens)
            self._facts["last_ns"] = tokens[-1].time_ns
            self._facts["last_ends_line"] = data.endswith(b"\n")
            self._facts["bunched"] += len(tokens) - (len(data) < _BUFFER_BYTES)
        for first in range(0, len(tokens), _TOKENS_PER_MESSAGE):
            self._send(self._tracer, tokens[first : first + _TOKENS_PER_MESSAGE])

    def rest_if_streaming(self) -> None:
        """Else the command would pay, at each of many writes, for waking this process."""
        if self._is_streaming:
            self._is_streaming = False
            time.sleep(_REST_S)

    def _send(self, tracer: socket.socket, tokens: list[Token]) -> None:
        try:
            tracer.send(json.dumps(tokens).encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        except OSError:
            self._facts["dropped"] += len(tokens)

    def sign_off(self) -> None:
        """Says that all the command's own output has been read, and passed on."""
        self._facts["ended_ns"] = time.monotonic_ns()
        self.scan(b"")
        if self._tracer:
            os.close(self._done_fd)
            with suppress(OSError), self._tracer:
                self._tracer.settimeout(1)
                self._tracer.send(json.dumps(self._facts).encode(), socket.MSG_NOSIGNAL)
        self._tracer = None
