"""`jtrace top`."""

import argparse
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from importlib import import_module
from itertools import chain, islice
from typing import TYPE_CHECKING

from jtrace.cli import options
from jtrace.cli.backend_line import say_backend
from jtrace.cli.output import OutputFile, say
from jtrace.cli.recording_options import add_recording_options, is_same_file, recorder_from
from jtrace.cli.split_options import SPLIT_KEYS, split_changes
from jtrace.cli.view_options import require_terminal, show_view
from jtrace.errors import UsageError
from jtrace.model.report import Report
from jtrace.model.settings import Setup

if TYPE_CHECKING:
    from jtrace.model.step import Step

SUMMARY = "watch what draws power on the whole machine, live or from a recording"
EXAMPLES = """\
examples:
  sudo jtrace top
  sudo jtrace top -o night.jtrace
  jtrace top --replay night.jtrace
  sudo jtrace top --json - --count 5 --interval 2

In the view, h lists the keys and q quits."""

_REPLAY_OPTIONS = ("name", "replay", "json", "count", "use_root", *SPLIT_KEYS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_trace_options(parser, "show nothing, and write one JSON report a line")
    parser.add_argument(
        "--count",
        metavar="N",
        type=options.positive_integer,
        help="with --json, stop after N reports",
    )
    add_recording_options(parser)
    parser.add_argument("--replay", metavar="FILE", help="play a recording, which needs no root")
    parser.add_argument(
        "--zones",
        action=argparse.BooleanOptionalAction,
        help="follow the zones of all processes, or of none (default: of the one that is open)",
    )


def _interval_reports(setup: Setup, steps: "Iterable[Step]") -> Iterator[Report]:
    from jtrace.model.rollup import Rollup

    rollup = Rollup(setup)
    for step in steps:
        rollup.add(step)
        if step.ends_interval:
            yield rollup.report()
            rollup = Rollup(setup)


def _stream(reports: Iterable[Report], output: OutputFile, count: int | None) -> None:
    from jtrace.export.json_report import render_json

    with suppress(BrokenPipeError):  # as after `| head`
        for report in islice(reports, count):
            output.write(render_json(report))


def _watch_machine(arguments: argparse.Namespace, output: OutputFile | None) -> None:
    from jtrace.target.protocol import Target
    from jtrace.tracer import Tracer
    from jtrace.workflows.signals import StopOnSignal
    from jtrace.workflows.trace import Trace

    settings = options.settings_from(arguments)._replace(is_watched=not output)
    if arguments.zones is not None:
        settings = settings._replace(zones=arguments.zones)
    with recorder_from(arguments) as recorder, closing(StopOnSignal()) as signals:
        if not output:  # meanwhile, the kernel verifies the BPF programs
            threading.Thread(target=import_module, args=["jtrace.tui.app"]).start()
        with closing(Tracer(settings, Target())) as tracer:
            trace = Trace(tracer, Target.description, recorder)
            if output:
                steps = chain(trace.warm_up(), trace.steps(signals))
                say(f"jtrace: tracing {Target.description}\n")
                say_backend(tracer.setup.notes)
                _stream(_interval_reports(tracer.setup, steps), output, arguments.count)
            else:
                from jtrace.workflows.live import LiveFeed

                say_backend(tracer.setup.notes)
                LiveFeed(trace, signals, options.user_from(arguments)).watch(show_view)
            last_recorder = trace.recorder
            trace.stop_recording()
    if last_recorder and last_recorder.failure:
        raise last_recorder.failure


def _replay(arguments: argparse.Namespace, output: OutputFile | None) -> None:
    from jtrace.store.recording.reader import Recording
    from jtrace.workflows.playback import Playback
    from jtrace.workflows.replay import ReplayFeed

    changes = split_changes(arguments)
    with closing(Recording(arguments.replay)) as recording:
        playback = Playback(recording, changes)
        if output:
            with recording.checking():
                _stream(
                    _interval_reports(playback.setup, playback.steps()), output, arguments.count
                )
            say("".join(f"jtrace: {note}\n" for note in recording.damage_notes))
            return
        feed = ReplayFeed(playback)
        require_terminal("top", "jtrace top --replay FILE --json -, or: jtrace report FILE")
        show_view(feed)


def _check_usage(arguments: argparse.Namespace) -> None:
    if arguments.count and arguments.json is None:
        raise UsageError("--count applies to JSON reports only", "add --json FILE")
    if arguments.replay is None:
        return
    if arguments.zones is False:
        raise UsageError("--no-zones applies to a live trace", "leave it out")
    for key, value in vars(arguments).items():
        if key not in _REPLAY_OPTIONS and value not in (None, False, []):
            raise UsageError(f"--{key.replace('_', '-')} applies to a live trace", "leave it out")
    if arguments.json and is_same_file(arguments.json, arguments.replay):
        raise UsageError("--json would overwrite the recording", "name another file")


def execute(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    action = _watch_machine if arguments.replay is None else _replay
    if arguments.replay is None:
        options.settings_from(arguments)  # a bad setting comes before a missing terminal
    if arguments.json is not None:
        with closing(OutputFile(arguments.json, options.user_from(arguments))) as output:
            action(arguments, output)
        return 0
    if arguments.replay is None:
        require_terminal("top", "jtrace top --json -")
        if not os.isatty(1):
            raise UsageError("top's output is not a terminal", "use: jtrace top --json -")
    action(arguments, None)
    return 0
