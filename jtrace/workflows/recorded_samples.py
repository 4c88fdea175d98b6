"""Cutting a recording into samples: its runs, or blocks of its windows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from jtrace.energy_setup import with_other_split
from jtrace.errors import JtraceError
from jtrace.model.compare.blocks import with_even_stacks
from jtrace.model.compare.one_idle import learnt_idle, pinned_setup, with_idle_origin
from jtrace.model.compare.repeats import Repeats, Run, repeats_of, run_of
from jtrace.model.compare.samples import Side, sample_of, side_of
from jtrace.model.report import Report
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Setup
from jtrace.model.window import Window
from jtrace.store.recording.reader import Recording
from jtrace.workflows.playback import Playback

# More and shorter blocks would only be more alike.
_MAX_BLOCKS = 20
_SHORTEST_BLOCK_NS = 250_000_000
# The last window of a trace, or one that a phase cut short, is no sample on its own.
_LEAST_BLOCK_SHARE = 0.5


def _windows_by_run(recording: Recording) -> Iterator[Iterator[Window]]:
    """Each must be used up before the next is taken."""
    windows = (window for window, _ in recording.windows(recording.start()))

    def until_last(first: Window) -> Iterator[Window]:
        for window in chain([first], windows):
            yield window
            if window.is_last:
                return

    return map(until_last, windows)


def _whole_runs(
    recording: Recording, setup: Setup, remarks: Sequence[str] = (), detail: int = 1
) -> Iterator[Run]:
    """A run that is damaged would pass for a fast one, so it is left out."""
    for windows in _windows_by_run(recording):
        run = run_of(setup, windows, 0, remarks, detail)
        if not run.report.lost.get("recording_gaps"):
            yield run


def recorded_repeats(
    recording: Recording, split_changes: Mapping[str, Any], detail: int = 1
) -> Repeats:
    """Of a recording that `--repeat` made."""
    setup, ending = with_other_split(recording.header.setup, split_changes), recording.ending
    remarks = ending.notes if ending else ()
    with recording.checking():
        if (first := next(_whole_runs(recording, setup), None)) is None:
            raise JtraceError(f"every run of {recording.path!r} is damaged", "record them again")
        if learnt := learnt_idle(first.report):
            setup = pinned_setup(setup, learnt)
        runs = [
            run._replace(report=with_idle_origin(run.report, learnt))
            for run in _whole_runs(recording, setup, remarks, detail)
        ]
        last = runs[-1]
        exit_code = ending.exit_code if ending else None if last.was_interrupted else 0
        runs[-1] = last._replace(report=last.report._replace(exit_code=exit_code))
        if not recording.damage_notes:
            return repeats_of(runs, recording.header.repeats)
        repeats = repeats_of(runs, len(runs))
        count = f"Of {recording.header.repeats} runs, only the {len(runs)} that are whole count."
        notes = dict.fromkeys([*recording.damage_notes, count, *repeats.report.notes])
        return repeats._replace(report=repeats.report._replace(notes=tuple(notes)))


def _block_reports(playback: Playback) -> Iterator[Report]:
    recording = playback.recording
    length_ns = round(recording.length_s() * 1e9)
    block_ns = max(1, length_ns) / min(_MAX_BLOCKS, max(1, length_ns // _SHORTEST_BLOCK_NS))
    rollup, begin_ns = Rollup(playback.setup), 0
    for step in playback.steps():
        rollup.add(step)
        end_ns = step.window.end_ns - recording.start_ns
        edge_ns = (round(begin_ns / block_ns) + 1) * block_ns
        is_due = end_ns >= edge_ns - step.window.duration_ns / 2
        has_room = min(end_ns - begin_ns, length_ns - end_ns) >= _LEAST_BLOCK_SHARE * block_ns
        if is_due and has_room and not step.window.warm_up:
            yield rollup.report()
            rollup, begin_ns = Rollup(playback.setup), end_ns
    yield rollup.report()


def _side(
    recording: Recording, split_changes: Mapping[str, Any], label: str, *, in_blocks: bool
) -> Side:
    if recording.header.repeats:
        repeats = recorded_repeats(recording, split_changes)
        return side_of(repeats.report, label, repeats.samples)
    playback = Playback(recording, split_changes)
    if not in_blocks:
        return side_of(playback.report(), label)
    with recording.checking():
        reports = list(_block_reports(playback))
        blocks = [report for report in reports if report.wall_s] or reports
        samples = list(map(sample_of, with_even_stacks(blocks)))
    lost = sum((Counter(block.lost) for block in reports), Counter[str]())
    exit_code = recording.ending.exit_code if recording.ending else None
    side = side_of(blocks[0], label, samples)
    return side._replace(are_blocks=True, exit_code=exit_code, lost=lost)


def recorded_side(
    recording: Recording, split_changes: Mapping[str, Any], label: str, *, in_blocks: bool
) -> Side:
    """One side of a comparison. Its samples are runs, blocks of time, or else the whole."""
    side = _side(recording, split_changes, label, in_blocks=in_blocks)
    return side._replace(damage_notes=tuple(recording.damage_notes))
