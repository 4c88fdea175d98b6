"""A wall meter that prints a line for each reading on a serial port. Nothing is sent to it."""

import os
import select
import termios

from jtrace.model.meters import WallMeter
from jtrace.sensors.meter_text import LineReader
from jtrace.sensors.sampling import Source, Track

_READ_INTERVAL_S = 0.01
_RETRY_INTERVAL_S = 1.0
_WAIT_MS = 500
# After this much silence no line is under way, even at 300 baud.
_QUIET_MS = 100


def _set_up(fd: int, baud: int) -> None:
    """Raw, with 8 data bits, no parity, one stop bit and no flow control."""
    speed = getattr(termios, f"B{baud}")
    control = termios.CS8 | termios.CREAD | termios.CLOCAL
    characters = termios.tcgetattr(fd)[6]
    characters[termios.VMIN], characters[termios.VTIME] = 1, 0
    termios.tcsetattr(fd, termios.TCSANOW, [0, 0, control, 0, speed, speed, characters])
    termios.tcflush(fd, termios.TCIFLUSH)  # what waits there is of unknown age


def _is_ready(fd: int, wait_ms: int) -> bool:
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    return bool(poller.poll(wait_ms))


class SerialMeter(Source):
    is_cheap = False

    def __init__(self, wanted: WallMeter, track: Track) -> None:
        track.finest_resolution_s = _READ_INTERVAL_S
        self.tracks = [track]
        self._wanted = wanted
        self._lines = LineReader(wanted, track)
        self._fd: int | None = None

    def _port(self) -> int:
        if self._fd is None:
            self._fd = os.open(self._wanted.address, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
            _set_up(self._fd, self._wanted.baud)
            # The end of "123.4" would pass for a reading.
            self._lines.restart(is_mid_line=_is_ready(self._fd, _QUIET_MS))
            self.interval_s = _READ_INTERVAL_S
        return self._fd

    def read(self) -> None:
        try:
            if _is_ready(fd := self._port(), _WAIT_MS):
                if not (data := os.read(fd, 65_536)):
                    raise OSError(0, "it hung up")
                self._lines.feed(data)
        except BlockingIOError:
            self.tracks[0].note("shares its port with another reader, so lines may be cut")
            self._lines.restart(is_mid_line=True)
        except (OSError, termios.error) as error:
            self.tracks[0].fail(f"could not be read from its port ({error.args[-1]})")
            self.close()
            self.interval_s = _RETRY_INTERVAL_S

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
