"""Taking executables through a suite's steps."""

import os
import signal
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from jtrace.errors import JtraceError, LaunchError
from jtrace.model.compare.one_idle import with_idle_origin
from jtrace.model.report import Energy
from jtrace.model.settings import Settings, StackOptions
from jtrace.model.text import decode_name, decode_path
from jtrace.store.suite.folder import SuiteFolder, file_name
from jtrace.store.suite.stats import Stats
from jtrace.workflows.suite.counters import detailed_events
from jtrace.workflows.suite.entry import MEASURING_STEPS, Entry
from jtrace.workflows.suite.outcome import Outcome, RunJob
from jtrace.workflows.suite.plan import STEPS, Conditions, Pair
from jtrace.workflows.suite.stack_files import script_of, write_archive

# Beside cycles, or else the CPU clock.
_STACK_EVENTS = ("cache-misses", "branch-misses")


class Progress(NamedTuple):
    """A step is about to begin, or has failed."""

    build: str
    executable: str
    step: str
    """Those that share their runs are joined by commas."""
    run: int = 1
    runs: int = 1
    error: str | None = None

    def __str__(self) -> str:
        text = f"{self.build}: {self.executable}: {self.step}"
        if self.error:
            return f"{text} failed: {self.error}"
        return f"{text} ({self.run} of {self.runs})" if self.runs > 1 else text


def _why_failed(outcome: Outcome, timeout_s: float) -> str | None:
    code = outcome.report.exit_code or 0
    if outcome.has_timed_out:
        return f"timed out after {timeout_s:g} s"
    if code - 128 in set(signal.Signals):
        return f"exit code {code} ({signal.Signals(code - 128).name})"
    return f"exit code {code}" if code else None


class Profiling:
    """`run` carries a job out in a process of its own."""

    def __init__(
        self,
        folder: SuiteFolder,
        run: Callable[[RunJob], Outcome],
        progress: Callable[[Progress], object],
    ) -> None:
        self._folder = folder
        self._run = run
        self._progress = progress
        self._entries: dict[tuple[str, str], Entry] = {}
        self._idle: Energy | None = None

    def stats(self) -> Stats:
        stats: Stats = {}
        for (build, executable), entry in self._entries.items():
            if entry.has_news:
                stats.setdefault(build, {})[executable] = entry.to_dict()
        return stats

    def forget(self, pair: Pair) -> None:
        self._entries.pop(pair.names, None)

    def forget_files(self) -> None:
        for entry in self._entries.values():
            entry.files.clear()

    def profile(
        self, pairs: Iterable[Pair], steps: Collection[str], conditions: Conditions
    ) -> list[Pair]:
        """Returns those that passed every step. An executable's builds take turns."""
        if "archive" in steps:  # the files are copied as they are sampled
            steps = {*steps, "stacks"}
        by_name: dict[str, list[Pair]] = {}
        for pair in pairs:
            by_name.setdefault(pair.executable.name, []).append(pair)
        passed = []
        for rivals in by_name.values():
            self._profile_rivals(rivals, steps, conditions)
            passed += [pair for pair in rivals if self._entries[pair.names].has_passed(steps)]
        return passed

    def _profile_rivals(
        self, rivals: Sequence[Pair], steps: Collection[str], conditions: Conditions
    ) -> None:
        def unfailed(pairs: Sequence[Pair]) -> list[Pair]:
            return [pair for pair in pairs if not self._entries[pair.names].has_failed(steps)]

        for pair in rivals:
            entry = self._entries.setdefault(
                pair.names, Entry(list(map(decode_path, pair.command)))
            )
            entry.begin(step for step in STEPS if step in steps)
        for pair in rivals if "test" in steps else ():
            self._test(pair, conditions)
        if measured := [step for step in MEASURING_STEPS if step in steps]:
            for index in range(conditions.repeat):
                # There and back again, so that a steady drift falls on all builds alike.
                for pair in unfailed(rivals[::-1] if index % 2 else rivals):
                    self._measure(pair, measured, index + 1, conditions)
        for pair in unfailed(rivals) if "stacks" in steps else ():
            self._sample(pair, "archive" in steps, conditions)
        for pair in unfailed(rivals) if "script" in steps else ():
            self._script(pair)

    def _job(self, pair: Pair, settings: Settings, conditions: Conditions) -> RunJob:
        executable = pair.executable
        return RunJob(
            settings,
            pair.command,
            dict(os.environ),
            executable.cwd or conditions.cwd or pair.build.folder,
            conditions.user,
            executable.timeout_s or conditions.timeout_s,
        )

    def _run_on_one_idle(self, job: RunJob) -> Outcome:
        """Else a difference in idle power would read as one between builds."""
        if self._idle:
            split = job.settings.split._replace(idle_w=self._idle.idle_w or 0.0)
            job = job._replace(settings=job.settings._replace(split=split))
        outcome = self._run(job)
        self._idle = self._idle or outcome.learnt_idle
        return outcome._replace(report=with_idle_origin(outcome.report, self._idle))

    def _attempt(
        self, pair: Pair, steps: Sequence[str], job: RunJob, run: int = 1, runs: int = 1
    ) -> Outcome | None:
        """None, once its failure is on record."""
        entry, news = self._entries[pair.names], Progress(*pair.names, ", ".join(steps), run, runs)
        self._progress(news)
        try:
            outcome = self._run_on_one_idle(job)
        except LaunchError as error:
            why: str | None = decode_path(str(error))
            entry.fail(steps, str(why), error.exit_code)
        else:
            entry.see(outcome.report)
            if not (why := _why_failed(outcome, job.timeout_s)):
                return outcome
            entry.fail(steps, why, outcome.report.exit_code, decode_name(outcome.output))
        self._progress(news._replace(error=why))
        return None

    def _test(self, pair: Pair, conditions: Conditions) -> None:
        untraced = Settings(backend="none", energy="off", gpus=())
        job = self._job(pair, untraced, conditions)._replace(keeps_stdout=True)
        if self._attempt(pair, ["test"], job):
            self._entries[pair.names].succeed(["test"])

    def _measure(self, pair: Pair, steps: Sequence[str], run: int, conditions: Conditions) -> None:
        entry, settings = self._entries[pair.names], conditions.settings
        # Traced zones would slow the program, and nothing here keeps them.
        settings = settings._replace(zones=False, stacks=None)
        if "energy" not in steps:
            settings = settings._replace(energy="off")
        if "counters" not in steps:
            # Cycles also serve to share energy out.
            settings = settings._replace(events=None if "energy" in steps else (), probes=())
        elif settings.events is None:
            events, left_out = detailed_events()
            settings = settings._replace(events=events)
            entry.note(f"{event} is not counted: a trace has no room for it." for event in left_out)
        job = self._job(pair, settings, conditions)
        if outcome := self._attempt(pair, steps, job, run, conditions.repeat):
            entry.add_run(steps, outcome)
            if run == conditions.repeat:
                entry.succeed(steps)

    def _sample(self, pair: Pair, archives: bool, conditions: Conditions) -> None:
        entry, options = self._entries[pair.names], conditions.settings.stacks or StackOptions()
        with self._folder.scratch() if archives else nullcontext() as objects:
            events, use_root = options.events or _STACK_EVENTS, conditions.user is None
            options = options._replace(events=events, archive=objects, use_root=use_root)
            job = self._job(pair, conditions.settings._replace(stacks=options), conditions)
            entry.files.clear()
            with self._folder.new_recording(*pair.names) as recording:
                outcome = self._attempt(pair, ["stacks"], job._replace(recording=recording))
            if outcome:
                entry.succeed(["stacks"])
                entry.files["stacks"] = file_name(*pair.names, "stacks")
            if outcome and objects:
                with self._file_step(pair, "archive"):
                    self._folder.write(*pair.names, "archive", partial(write_archive, objects))

    def _script(self, pair: Pair) -> None:
        with self._file_step(pair, "script"):
            with closing(self._folder.open_recording(*pair.names)) as recording:
                text = script_of(recording)
            self._folder.write(*pair.names, "script", lambda file: file.write(text))

    @contextmanager
    def _file_step(self, pair: Pair, step: str) -> Iterator[None]:
        entry, news = self._entries[pair.names], Progress(*pair.names, step)
        self._progress(news)
        try:
            yield
        except JtraceError as error:
            entry.fail([step], decode_path(str(error)))
            self._progress(news._replace(error=decode_path(str(error))))
        else:
            entry.succeed([step])
            entry.files[step] = file_name(*pair.names, step)
