"""`Profiler`: a command, this program or another, phase by phase."""

import functools
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from jtrace.api.instrument_log import named_instruments
from jtrace.api.messages import CommandJob, Finished, Ready, SessionJob
from jtrace.api.metrics import may_be_taken, to_phase
from jtrace.api.report import Report
from jtrace.api.results import Run, Summary
from jtrace.api.session import Session
from jtrace.api.sources import Sources
from jtrace.api.worker import Worker
from jtrace.errors import UsageError
from jtrace.kernel.event_names import DEFAULT_EVENTS
from jtrace.model.occurrences import Occurrence
from jtrace.model.settings import DEFAULT_TOKEN_PATTERN
from jtrace.workflows.config import parse_config, shown

if TYPE_CHECKING:
    from jtrace.api.instruments import Instrument

# After a Ctrl-C, which has reached the command too, and then after SIGTERM.
_INTERRUPT_WAIT_S = 0.25
_TERMINATE_WAIT_S = 2.0


def _command(argv: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    with suppress(TypeError, ValueError):
        if isinstance(argv, os.PathLike):
            argv = [argv]
        words = shlex.split(argv) if isinstance(argv, str) else list(map(os.fsdecode, argv))
        if words and not any(b"\0" in os.fsencode(word) for word in words):
            return words
    raise UsageError(
        f"{shown(argv)} is not a command", 'give a list of strings, such as ["./app", "--fast"]'
    )


def _flush_streams() -> None:
    """So that what was printed before comes before the command's output."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()


class Profiler:
    """Measures energy, counters and resources for each phase of a program.

    `sources` names some of "rapl", "perf", "procfs", "cgroups", "nvml" and "amdsmi"; None takes
    all that work. `define` has settings by dotted key, such as
    `{"sources.procfs.poll_interval": "100ms"}`. `instruments` are read at each marker of a
    `session`. A bad setting, or a named source that is absent, raises JtraceError.
    """

    def __init__(
        self,
        sources: Iterable[str] | None = None,
        define: Mapping[str, object] | None = None,
        instruments: "Iterable[Instrument]" = (),
    ) -> None:
        self._config = parse_config({} if define is None else define, "define")
        self._sources = Sources(sources, self._config)
        events = self._sources.settings.events
        self._instruments = named_instruments(
            instruments,
            lambda name: may_be_taken(
                name, self._sources.names, DEFAULT_EVENTS if events is None else events
            ),
        )

    def profile(self, argv: str | Sequence[str | os.PathLike[str]]) -> Run:
        """Runs a command to its end, with phases from its markers and the tokens that it flushes.

        The command has this process's standard streams, environment and working folder. A string
        is split into words as a shell would split it; no shell runs. An exit code other than 0 is
        not an error.
        """
        config = self._config
        pattern = config.get("token_pattern", DEFAULT_TOKEN_PATTERN)
        job = CommandJob(
            self._sources.settings,
            _command(argv),
            dict(os.environ),
            use_root=config.get("use_root", False),
            hold=config.get("hold", True),
            token_pattern=pattern if config.get("tokens", True) else None,
            # It costs the command a write for each line, so it must be asked for.
            flushes_tokens="tokens" in config or "token_pattern" in config,
        )
        _flush_streams()
        worker = Worker(job)
        try:
            return self._follow(worker)
        except BaseException:
            if not worker.has_exited(_INTERRUPT_WAIT_S):
                worker.terminate()
            raise
        finally:
            worker.close(_TERMINATE_WAIT_S)

    def _follow(self, worker: Worker) -> Run:
        ready = worker.receive()
        assert isinstance(ready, Ready)
        self._sources.warn_of_setup(ready.setup)
        occurrences = []
        while isinstance(message := worker.receive(None), Occurrence):
            occurrences.append(message)
        assert isinstance(message, Finished)
        report = message.report
        self._sources.warn_of_report(report)
        return Run(
            sorted(occurrences, key=lambda occurrence: occurrence.start_ns),
            functools.partial(to_phase, sources=self._sources.names),
            Summary(report.exit_code, report.wall_s * 1000),
            Report(report, ready.subject),
        )

    def session(self) -> Session:
        """A session for this process and its descendants. Use it in `with`, or `start` it."""
        job = SessionJob(self._sources.settings, None, None, is_own_process=True)
        return Session(job, self._sources, self._instruments)

    def attach(
        self, pid: int | None = None, *, cgroup: str | os.PathLike[str] | None = None
    ) -> Session:
        """A session for another process and its descendants, or for a cgroup and those below it.

        It also ends by itself, when the process exits or the cgroup is removed.
        """
        if (pid is None) == (cgroup is None):
            raise UsageError("attach needs one target", "give either pid= or cgroup=")
        if pid is not None and (type(pid) is not int or not 0 < pid < 2**31):
            raise UsageError(f"{shown(pid)} is not a PID", "give a whole number above 0")
        if cgroup is not None and not isinstance(cgroup, str | os.PathLike):
            raise UsageError(f"{shown(cgroup)} is not a cgroup", "give its path")
        path = None if cgroup is None else os.fspath(cgroup)
        job = SessionJob(self._sources.settings, pid, path, is_own_process=False)
        return Session(job, self._sources, {})
