"""What a suite asks of the process that runs an executable, and what comes back."""

from typing import NamedTuple

from jtrace.model.report import Energy, Report
from jtrace.model.settings import Settings
from jtrace.target.user import User


class RunJob(NamedTuple):
    settings: Settings
    command: list[str]
    environment: dict[str, str]
    cwd: str
    user: User | None
    timeout_s: float
    keeps_stdout: bool = False
    recording: str | None = None


class Outcome(NamedTuple):
    report: Report
    real_s: float
    kernel_share: float
    """Of its CPU time."""
    output: bytes
    """The end of it."""
    has_timed_out: bool
    learnt_idle: Energy | None = None
    """Set if this run found the idle power itself."""
