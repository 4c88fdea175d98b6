"""`jtrace.phase`."""

from __future__ import annotations

import os
import sys

from jtrace.markers import call_sites, listeners, probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Function = TypeVar("Function", bound=Callable[..., object])

# None until this process marks a phase of its own.
_current: str | None = None


def _mark(name: str | None) -> None:
    global _current
    for listener in listeners.current:
        listener.phase_began(name)
    _current = name
    probes.mark_phase(None if name is None else name.encode(errors="backslashreplace"))


def _after_fork() -> None:
    global _current
    _current = None
    probes.after_fork()


os.register_at_fork(after_in_child=_after_fork)


class PhaseMarker:
    """What `phase` returns: a context manager and a decorator."""

    __slots__ = ("_earlier", "_has_begun", "_name")

    def __init__(self, name: str) -> None:
        self._name = name
        self._earlier: list[str | None] = []
        self._has_begun = False

    def _begin(self) -> None:
        self._earlier.append(_current)
        _mark(self._name)

    def __enter__(self) -> None:
        if not self._has_begun:
            self._begin()
        self._has_begun = False

    def __exit__(self, *exception: object) -> None:
        _mark(self._earlier.pop())

    def __call__(self, function: Function, /) -> Function:
        from jtrace.markers.wrapping import wrap

        if self._has_begun and _current == self._name:  # it was stored before it was applied
            self.__exit__()
        self._has_begun = False
        name = self._name
        wrapper: Function = wrap(function, lambda: PhaseMarker(name))
        return wrapper


def phase(name: str, /) -> PhaseMarker:
    """Begins a phase of the whole process.

    As a statement, it lasts until the next. In `with` and as a decorator, the earlier phase comes
    back at the end.
    """
    if not isinstance(name, str):
        raise TypeError(f'a phase needs a name, as in phase("load"), not {name!r}')
    marker = PhaseMarker(name)
    if not call_sites.result_is_called(sys._getframe().f_back):
        marker._begin()
        marker._has_begun = True
    return marker


def remember_phase() -> Callable[[], None]:
    """Returns a function that comes back to the current phase, if another has begun by then."""
    earlier = _current
    return lambda: None if _current == earlier else _mark(earlier)
