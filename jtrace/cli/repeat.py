"""`jtrace run --repeat`."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing

from jtrace.cli.launch_options import token_pattern_from
from jtrace.cli.options import user_from
from jtrace.cli.output import OutputFile, say, terminal_columns
from jtrace.cli.progress import ProgressBar
from jtrace.cli.recording_options import recorder_from
from jtrace.errors import UsageError
from jtrace.export.json_report import to_dict
from jtrace.export.repeat_table import render_repeats
from jtrace.export.runs_json import repeat_keys
from jtrace.model.settings import Settings
from jtrace.model.text import decode_path
from jtrace.target.inherited import initial_environment
from jtrace.workflows.repeats import Plan, Runner, repeat_command


def runner_from(arguments: argparse.Namespace, settings: Settings) -> Runner:
    return Runner(
        settings,
        initial_environment(),
        user=user_from(arguments),
        hold=not arguments.no_hold,
        token_pattern=token_pattern_from(arguments),
    )


def execute_repeats(
    arguments: argparse.Namespace, command: Sequence[str], settings: Settings
) -> int:
    if arguments.tui:
        flag = "--repeat" if arguments.repeat else "--warmup"
        raise UsageError(f"--tui shows one run, so it cannot go with {flag}", "leave one out")
    with ExitStack() as cleanup:
        recorder = cleanup.enter_context(recorder_from(arguments))
        output = None
        if arguments.json is not None:
            output = cleanup.enter_context(
                closing(OutputFile(arguments.json, user_from(arguments)))
            )
        runner = cleanup.enter_context(closing(runner_from(arguments, settings)))
        with closing(ProgressBar(arguments.repeat or 1)) as bar:
            plan = Plan(arguments.repeat or 1, arguments.warmup or 0, bar.show)
            outcome = repeat_command(runner, command, plan, recorder)
        if outcome.repeats:
            report, samples, _ = outcome.repeats
            subject = decode_path(" ".join(command))
            say("\n" + render_repeats(report, samples, subject, terminal_columns(sys.stderr)))
            if output:
                document = to_dict(report) | repeat_keys(samples)
                output.write(json.dumps(document, allow_nan=False) + "\n")
        if outcome.failure:
            raise outcome.failure
    return outcome.exit_code
