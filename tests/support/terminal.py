"""A real program on a pseudo-terminal."""

import fcntl
import os
import select
import struct
import termios
import time
from contextlib import contextmanager

from support.running import started


class Terminal:
    def __init__(self, fd, process):
        self.fd = fd
        self.process = process
        self.output = b""

    def _read(self):
        if select.select([self.fd], [], [], 0.05)[0]:
            self.output += os.read(self.fd, 65536)
            return True
        return False

    def expect(self, text, timeout_s=30):
        deadline = time.monotonic() + timeout_s
        while text.encode() not in self.output:
            assert time.monotonic() < deadline, self.output[-2000:]
            self._read()

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def finish(self):
        while self._read() or self.process.poll() is None:
            pass
        return self.process.returncode


@contextmanager
def on_terminal(*command, columns=100, rows=30):
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = {**os.environ, "TERM": "xterm-256color"}

    def take_control():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    try:
        with started(*command, **streams, env=environment, preexec_fn=take_control) as process:
            yield Terminal(ours, process)
    finally:
        os.close(ours)
        os.close(theirs)
