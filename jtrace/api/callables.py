"""Checking that a function does its work when it is called."""

import inspect


def check_measurable(fn: object) -> None:
    if not callable(fn):
        raise TypeError(
            f"{type(fn).__name__!r} is not callable; pass the function itself, then its arguments"
        )
    deferring = (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    )
    if any(defers(fn) for defers in deferring):
        raise TypeError(
            "calling a generator or async function runs none of its code; "
            "pass a function that consumes it, such as list or asyncio.run"
        )
