"""Opening the views of `jtrace top` from any command."""

import argparse
import os
import signal
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from jtrace.errors import JtraceError
from jtrace.kernel.outlets import Outlet, note_termination

if TYPE_CHECKING:
    from jtrace.model.watch.feed import Feed


def add_tui_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tui", action="store_true", help="watch it in the views of `jtrace top`")


def require_terminal(what: str, remedy: str) -> None:
    """The view reads standard input, and draws on standard error."""
    if not (os.isatty(0) and os.isatty(2)) or os.environ.get("TERM") == "dumb":
        raise JtraceError(f"{what} needs a terminal", f"for reports without one, use: {remedy}")


def _note_signal(number: int) -> None:
    if number == signal.SIGTERM:
        note_termination()


def show_view(feed: "Feed") -> None:
    from jtrace.tui.app import show_top

    with closing(Outlet(2)) as terminal:
        try:
            show_top(feed, terminal, _note_signal)
        finally:
            with suppress(OSError):  # it has closed, or stalled past SIGTERM
                terminal.drain()
