"""One line on a terminal that shows a trace to be alive."""

import sys
from contextlib import closing, suppress

from jtrace.cli.output import CLEAR_LINE, terminal_columns
from jtrace.export import units
from jtrace.export.cells import shorten
from jtrace.kernel.outlets import Outlet
from jtrace.model.rollup import Rollup
from jtrace.model.settings import Setup
from jtrace.model.step import Step

_REFRESH_NS = 200_000_000


class StatusLine:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._terminal = Outlet(sys.stderr.fileno()) if sys.stderr and sys.stderr.isatty() else None
        self._recent = Rollup(setup)
        self._recent_ns = self._elapsed_ns = 0

    def add(self, step: Step) -> None:
        if not self._terminal:
            return
        window = step.window
        self._recent.add(step)
        self._recent_ns += window.duration_ns
        self._elapsed_ns += window.duration_ns
        if self._recent_ns < _REFRESH_NS:
            return
        report = self._recent.report()
        self._recent, self._recent_ns = Rollup(self._setup), 0

        parts = [
            f"{self._elapsed_ns / 1e9:.0f} s",
            f"CPU {units.percent(report.total.cpu_s / report.wall_s)}",
        ]
        if report.energy:
            joules, covered_s = report.total.energy_j, report.energy_covered_s
            parts.append(units.watts(joules, covered_s, report.is_estimated))
        current = [span for span in window.spans if span.end_ns > window.end_ns]
        latest = max(current, key=lambda span: span.begin_ns, default=None)
        parts.append(f"phase {latest.phase if latest else self._setup.initial_phase}")
        line = CLEAR_LINE + shorten("   ".join(parts), terminal_columns(sys.stderr) - 1)
        with suppress(OSError):  # a stalled terminal misses lines, so that the trace goes on
            is_behind = self._terminal.is_behind
            self._terminal.send(b"" if is_behind else line.encode(sys.stderr.encoding, "replace"))

    def close(self) -> None:
        if self._terminal:
            with closing(self._terminal), suppress(OSError):
                self._terminal.send(CLEAR_LINE.encode())
                self._terminal.drain()
