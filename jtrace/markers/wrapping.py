"""Running a function inside a context manager for as long as its body runs."""

from __future__ import annotations

import functools

from jtrace.markers.call_sites import ASYNC_GENERATOR, COROUTINE, GENERATOR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from contextlib import AbstractContextManager
    from typing import Any

    Enter = Callable[[], AbstractContextManager[object]]


def _code_flags(function: Any) -> int:
    """As `inspect` finds them, which takes longer to import than all of jtrace's markers."""
    while isinstance(function, functools.partial):
        function = function.func
    return int(getattr(getattr(function, "__code__", None), "co_flags", 0))


def _around_async_generator(function: Any, enter: Enter) -> Any:
    async def wrapper(*args: object, **kwargs: object) -> AsyncGenerator[object, object]:
        with enter():
            inner = function(*args, **kwargs)
            step = inner.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    return wrapper


def wrap(function: Any, enter: Enter) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(wrap(function.__func__, enter))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"a marker decorates a function, not {function!r}")

    def plain(*args: object, **kwargs: object) -> object:
        with enter():
            return function(*args, **kwargs)

    def generator(*args: object, **kwargs: object) -> Generator[object, object, object]:
        with enter():
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: object, **kwargs: object) -> object:
        with enter():
            return await function(*args, **kwargs)

    wrapper: Any = plain
    flags = _code_flags(function)
    if flags & GENERATOR:
        wrapper = generator
    elif flags & COROUTINE:
        wrapper = coroutine
    elif flags & ASYNC_GENERATOR:
        wrapper = _around_async_generator(function, enter)
    return functools.update_wrapper(wrapper, function)
