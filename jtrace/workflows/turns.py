"""Running two commands in turns, so that a machine that drifts slows them alike."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from jtrace.errors import JtraceError, LaunchError
from jtrace.model.compare.rows import Pair
from jtrace.model.compare.samples import Sample, Side, side_of
from jtrace.model.text import decode_path
from jtrace.workflows.repeats import Plan, Runner
from jtrace.workflows.streams import redirected

_NEEDS_NO_SHELL = re.compile(r"""(?:[\w@%+=:,./ -]|'[^']*'|"[^"$`\\]*")+""")


class Turns(NamedTuple):
    pair: Pair | None
    """Of the rounds that were finished, if any."""
    failure: JtraceError | None = None


def order_of_round(number: int) -> tuple[int, int]:
    """AB BA BA AB and so on (Thue-Morse), which cancels steady drift and follows no rhythm."""
    return (1, 0) if number.bit_count() % 2 else (0, 1)


def _plain_words(line: str, can_find: Callable[[str], bool]) -> list[str] | None:
    words = shlex.split(line) if _NEEDS_NO_SHELL.fullmatch(line) else []
    is_program = words and "=" not in words[0] and ("/" in words[0] or can_find(words[0]))
    return words if is_program else None


def commands_of(lines: Sequence[str], can_find: Callable[[str], bool]) -> list[list[str]]:
    """A shell's own cost would water the ratio down. If one needs it, though, all bear it."""
    plain = [words for line in lines if (words := _plain_words(line, can_find))]
    return plain if len(plain) == len(lines) else [["/bin/sh", "-c", line] for line in lines]


class _Rival:
    def __init__(self, letter: str, line: str, command: Sequence[str]) -> None:
        self._letter = letter
        self._line = line
        self._command = command
        self._side: Side | None = None
        self.samples: list[Sample] = []

    def run(self, runner: Runner, *, is_warmup: bool) -> None:
        only_errors = partial(redirected, {0: None, 1: None})
        run = runner.run(self._command, is_warmup=is_warmup, streams=only_errors)
        if run.report.exit_code and not run.was_interrupted:
            which = "a warm-up run" if is_warmup else f"run {len(self.samples) + 1}"
            raise JtraceError(
                f"{self._letter} ({self._line!r}) exited with {run.report.exit_code} in {which}",
                "fix it, or add `|| true` to it if that is as it should be",
            )
        if run.counts and not is_warmup:
            self.samples.append(run.sample)
            side = self._side or side_of(run.report, decode_path(self._line))
            self._side = side._replace(lost=Counter(side.lost) | Counter(run.report.lost))

    def side(self, rounds: int) -> Side:
        assert self._side
        return self._side._replace(samples=tuple(self.samples[:rounds]))


def take_turns(runner: Runner, line_a: str, line_b: str, plan: Plan) -> Turns:
    """Ends at a signal, or at the first run that fails."""
    lines, failure = (line_a, line_b), None
    rivals = list(map(_Rival, "AB", lines, commands_of(lines, runner.can_find)))
    warmups = [0, 1] * plan.warmups
    turns = [index for number in range(plan.repeats) for index in order_of_round(number)]
    try:
        for number, index in enumerate(warmups + turns, -len(warmups)):
            if runner.stop_signal():
                break
            plan.on_progress(max(0, number), max(0, -number))
            rivals[index].run(runner, is_warmup=number < 0)
    except LaunchError as error:  # its exit code is for `jtrace run`
        failure = JtraceError(error.cause, error.remedy)
    except JtraceError as error:
        failure = error
    if not (rounds := min(len(rival.samples) for rival in rivals)):
        return Turns(None, failure)
    return Turns(Pair(rivals[0].side(rounds), rivals[1].side(rounds), took_turns=True), failure)
