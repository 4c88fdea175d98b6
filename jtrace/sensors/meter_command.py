"""A wall meter behind a shell command, which prints watts once or as a stream."""

import json
import os
import select
import subprocess
import sys
import time
import tty
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from jtrace.model.meters import WallMeter
from jtrace.model.settings import MAX_INTERVAL_S
from jtrace.sensors import meter_keeper
from jtrace.sensors.meter_text import LineReader
from jtrace.sensors.sampling import Source, Track

MIN_SILENCE_S = 10.0
_SILENT_INTERVALS = 3
_READ_INTERVAL_S = 0.01
_EXIT_WAIT_S = 1.0
# The command writes to a terminal, so that it does not hold its lines back in a buffer.
_PLAIN_OUTPUT = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat"}


class Identity(Protocol):
    @property
    def uid(self) -> int: ...
    @property
    def gid(self) -> int: ...
    @property
    def groups(self) -> Sequence[int]: ...
    def environment(self, own: Mapping[str, str]) -> dict[str, str]: ...


class CommandMeter(Source):
    is_cheap = False
    interval_s = _READ_INTERVAL_S

    def __init__(self, wanted: WallMeter, track: Track, user: Identity | None) -> None:
        track.finest_resolution_s = _READ_INTERVAL_S
        self.tracks = [track]
        self._wanted = wanted
        self._lines = LineReader(wanted, track)
        self._is_running = self._was_killed = False
        self._due_s = self._heard_s = 0.0
        self._output, their_end = os.openpty()
        tty.setraw(their_end)
        os.set_blocking(self._output, False)
        self._their_end = their_end
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", meter_keeper.__file__, str(their_end)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=[their_end],
            start_new_session=True,
        )
        assert self._keeper.stdin
        assert self._keeper.stdout
        self._orders, self._exits = self._keeper.stdin, self._keeper.stdout
        environment = user.environment(os.environ) if user else os.environ
        job = {
            "command": wanted.address,
            "environment": {**environment, **_PLAIN_OUTPUT},
            "identity": user and [user.uid, user.gid, list(user.groups)],
        }
        self._unsent_job = json.dumps(job).encode() + b"\n"

    def _start(self) -> None:
        self._lines.restart()
        self._orders.write(self._unsent_job + meter_keeper.START)
        self._unsent_job, self._is_running, self._was_killed = b"", True, False
        self._heard_s = time.monotonic()
        self._due_s = self._heard_s + self._wanted.interval_s

    def _take_output(self) -> bool:
        try:
            self._lines.feed(os.read(self._output, 65_536))
        except BlockingIOError:
            return False
        self._heard_s = time.monotonic()
        return True

    def _end_run(self, status: bytes) -> None:
        (track,) = self.tracks
        while self._take_output() and time.monotonic() < self._due_s + _EXIT_WAIT_S:
            pass
        self._is_running = False
        if status == b"0":  # else its last line may have been cut short
            self._lines.feed(b"\n")
        elif not self._was_killed:
            track.fail(f"ended with exit code {status.decode()}; try its command in a shell")
        if status == b"0" and not self._lines.has_given:
            track.fail(self._lines.refusal or "printed nothing")
        if time.monotonic() < self._due_s:
            track.finest_resolution_s = self._wanted.interval_s

    def read(self) -> None:
        if not self._is_running and time.monotonic() >= self._due_s:
            self._start()
        silence_s = max(MIN_SILENCE_S, _SILENT_INTERVALS * self._wanted.interval_s)
        until_s = self._heard_s + silence_s if self._is_running else self._due_s
        poller = select.poll()
        poller.register(self._exits, select.POLLIN)
        poller.register(self._output, select.POLLIN if self._is_running else 0)
        ready = dict(poller.poll(max(0, until_s - time.monotonic()) * 1000))
        if self._exits.fileno() in ready:
            if status := self._exits.read(16):
                self._end_run(status)
            else:
                self.tracks[0].fail("lost the process that ran its command")
                self.interval_s = MAX_INTERVAL_S
        elif ready:
            self._take_output()
        elif self._is_running:
            self.tracks[0].fail(f"printed nothing for {silence_s:g} s, and was started again")
            self._orders.write(meter_keeper.KILL)
            self._heard_s, self._was_killed = time.monotonic(), True

    def stop(self) -> None:
        self._orders.close()
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_EXIT_WAIT_S)

    def close(self) -> None:
        self._exits.close()
        os.close(self._output)
        os.close(self._their_end)
