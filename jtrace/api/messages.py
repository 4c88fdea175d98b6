"""What a client and its worker tell each other, and how it is framed.

Both ends are the same user's, on a socket pair that no one else holds, so pickle is safe here.
"""

import pickle
import struct
from typing import NamedTuple

from jtrace.errors import JtraceError, LaunchError, UsageError
from jtrace.model.report import Report
from jtrace.model.settings import Settings, Setup
from jtrace.workflows.suite.outcome import RunJob

# After its job, a client sends only these. It ends the job by shutting its side of the socket.
BEGIN = b"b"
EDGE = b"e"

_LENGTH = struct.Struct("Q")


class CommandJob(NamedTuple):
    settings: Settings
    command: list[str]
    environment: dict[str, str]
    use_root: bool
    hold: bool
    token_pattern: str | None
    flushes_tokens: bool


class SessionJob(NamedTuple):
    settings: Settings
    pid: int | None
    cgroup: str | None
    is_own_process: bool


class ActivityJob(NamedTuple):
    settings: Settings


Job = CommandJob | SessionJob | ActivityJob | RunJob


class Ready(NamedTuple):
    """The worker's first word, unless it fails."""

    setup: Setup
    subject: str
    channel: tuple[int, int] | None = None
    """Where a session's markers must go, when there is no BPF."""


class Begun(NamedTuple):
    """The answer to BEGIN."""


class Finished(NamedTuple):
    report: Report


class Failed(NamedTuple):
    cause: str
    remedy: str
    is_usage: bool = False
    exit_code: int | None = None

    @classmethod
    def of(cls, error: JtraceError) -> "Failed":
        exit_code = error.exit_code if isinstance(error, LaunchError) else None
        return cls(error.cause, error.remedy, isinstance(error, UsageError), exit_code)

    def error(self) -> JtraceError:
        cause, remedy = without_flags(self.cause), without_flags(self.remedy)
        if self.exit_code is not None:
            return LaunchError(cause, remedy, self.exit_code)
        return (UsageError if self.is_usage else JtraceError)(cause, remedy)


_API_WORDS = {
    'sudo "$(command -v jtrace)"': 'sudo "$(command -v python3)"',
    "run jtrace under sudo": "run Python under sudo",
    "Using --backend perf": 'Using the "perf" back end',
    "pass --use-root": 'define {"use_root": True}',
    "--energy measured": 'energy="measured"',
    "--energy auto": 'energy="auto"',
    "use --pid ": "use pid=",
    "pass --sysfs ": "set JTRACE_SYSFS=",
}


def without_flags(text: str) -> str:
    for flag, words in _API_WORDS.items():
        text = text.replace(flag, words)
    return text


def framed(message: object) -> bytes:
    body = pickle.dumps(message)
    return _LENGTH.pack(len(body)) + body


def take_message(received: bytearray) -> object | None:
    """Removes the first message, if all of it is there."""
    if len(received) < _LENGTH.size:
        return None
    end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
    if len(received) < end:
        return None
    message: object = pickle.loads(received[_LENGTH.size : end])
    del received[:end]
    return message
