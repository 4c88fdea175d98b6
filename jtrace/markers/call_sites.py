"""What the code that called a marker will do next, read from its bytecode."""

from __future__ import annotations

import sys
from opcode import opname

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType

GENERATOR = 0x20
COROUTINE = 0x80
ASYNC_GENERATOR = 0x200
SUSPENDS = GENERATOR | COROUTINE | ASYNC_GENERATOR

_MAX_SITE_BYTES = 250
_PADDING = ("CACHE", "EXTENDED_ARG", "NOP")
_STARTS_AN_OPERAND = ("LOAD_", "PUSH_NULL", "BUILD_")
_ADDS_NO_OPERAND = ("PUSH_NULL", "PRECALL", "LOAD_ATTR")
_ENDS_A_STATEMENT = ("POP_TOP", "STORE_", "RETURN_", "JUMP_BACKWARD")


def _steps_after_call(frame: FrameType) -> Iterator[tuple[int, str]]:
    code = frame.f_code.co_code
    # Python 3.11 makes some calls early, from the PRECALL that stands before the CALL.
    skipped = "CALL" if opname[code[frame.f_lasti]] == "PRECALL" else None
    for offset in range(frame.f_lasti + 2, len(code), 2):
        step = opname[code[offset]]
        if step == skipped:
            skipped = None
        elif step not in _PADDING:
            yield offset, step


def _calls_first_operand(steps: list[tuple[str, int]]) -> bool:
    if ("MAKE_FUNCTION" in dict(steps)) and steps[-1] == ("CALL", 0):  # as `@` compiles
        return True
    if ("CALL", 1) not in steps:
        return False
    # Else it must be `marker(function)` and no more.
    before = [step for step, _ in steps[: steps.index(("CALL", 1))] if step not in _ADDS_NO_OPERAND]
    return len(before) == 1 and before[0].count("LOAD_") == 1


def result_is_called(frame: FrameType | None) -> bool:
    """Whether the result of the frame's current call is about to decorate something."""
    while frame:
        code, steps, last = frame.f_code.co_code, [], ""
        for offset, last in _steps_after_call(frame):
            if last.startswith(_ENDS_A_STATEMENT):
                break
            steps.append((last, code[offset + 1]))
            if not steps[0][0].startswith(_STARTS_AN_OPERAND):
                return False
        if steps or last != "RETURN_VALUE":
            return bool(steps) and _calls_first_operand(steps)
        frame = frame.f_back
    return False


def _yields_inside(code: CodeType, with_offset: int) -> bool:
    """Python 3.11 gives a `with` step the lines of its whole block."""
    positions = list(code.co_positions())
    first, last, column, _ = positions[with_offset // 2]
    if first is None or last is None or column is None:
        return True
    return any(
        opname[step] == "YIELD_VALUE" and first <= (line or first) <= last
        for step, (line, *_) in zip(code.co_code[::2], positions, strict=True)
    )


def may_suspend(frame: FrameType) -> bool:
    """Whether a zone that the frame is opening can be open across a `yield` or an `await`."""
    steps = _steps_after_call(frame)
    offset, first = next(steps, (0, ""))
    if first == "COPY":  # from Python 3.14
        offset, first = next(steps, (0, ""))
    if first not in ("BEFORE_WITH", "LOAD_SPECIAL"):
        return True
    if not frame.f_code.co_flags & SUSPENDS:
        return False
    # Only there is following costly enough to be worth avoiding.
    return hasattr(sys, "monitoring") or _yields_inside(frame.f_code, offset)


def is_at_yield(frame: FrameType) -> bool:
    return opname[frame.f_code.co_code[frame.f_lasti]] == "YIELD_VALUE"


def site_text(filename: str, line: int | None) -> bytes:
    return f"{filename}:{line}".encode(errors="backslashreplace")[-_MAX_SITE_BYTES:]
