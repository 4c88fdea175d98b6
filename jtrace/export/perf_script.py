"""Stacks as the text of `perf script`: one record for each stack, whose period is its weight.

Times and addresses are not kept, and are written as 0.
"""

from collections.abc import Iterator

from jtrace.export.stack_choice import StackChoice, whole_amount
from jtrace.model.stacks import KERNEL, Frame, StackRow
from jtrace.model.text import printable

_MODULES = {KERNEL: "[kernel.kallsyms]", "": "[unknown]"}


def _word(text: str) -> str:
    """Readers split the first line at spaces, and skip it if it begins with a hash."""
    return printable(text).replace(" ", "_").replace("#", "_") or "_"


def _frame_line(frame: Frame) -> str:
    module = _MODULES.get(frame.module) or printable(frame.module).replace(" ", "_")
    # Readers take a name that begins with a bracket for a process's, and drop it.
    name = printable(frame.name if frame.module else frame.name.replace("(", "[").replace(")", "]"))
    return f"\t{0:16x} {name} ({module})\n"


def _record(row: StackRow, event: str, period: int) -> Iterator[str]:
    yield f"{_word(row.process)} {row.pid or 0:7} {0:12.6f}: {period:10} {_word(event)}:\n"
    yield from map(_frame_line, reversed(row.frames))
    yield "\n"


def render(choice: StackChoice, subject: str) -> bytes:
    lines: list[str] = []
    for row in choice.rows:
        weight = choice.weight or row.event
        if period := whole_amount(row, weight):
            lines += _record(row, choice.label(weight), period)
    return "".join(lines).encode()
