"""`jtrace.phase`."""

from __future__ import annotations

import os
import sys
from _thread import RLock, get_ident

from jtrace.markers import call_sites, listeners, probes
from jtrace.markers.edge_hook import call_hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Function = TypeVar("Function", bound=Callable[..., object])

# The extension keeps the current phase, since all interpreters of a process share it. It is None
# until the process marks a phase of its own, and holds this much of a name, as jtrace.h does.
_KEPT_NAME_BYTES = 128
_lock = RLock()


class _Block:
    """A phase that may yet be left, and the one to go back to."""

    __slots__ = ("earlier", "is_entered", "thread")

    def __init__(self, earlier: bytes | None) -> None:
        self.earlier = earlier
        self.is_entered = False
        self.thread = get_ident()


# Oldest first. Those of threads and tasks overlap, and so may end in any order. It is a dictionary
# so that a finalizer can remove one in a single step, without the lock.
_blocks: dict[_Block, None] = {}


def _encoded(name: str) -> bytes:
    return name.encode(errors="backslashreplace").partition(b"\0")[0][:_KEPT_NAME_BYTES]


def _mark(name: bytes | None) -> None:
    for listener in listeners.current:
        listener.phase_began(name)
    probes.mark_phase(name)


def _after_fork() -> None:
    global _lock
    _lock = RLock()
    for block in list(_blocks):
        if block.thread != get_ident():
            _blocks.pop(block, None)
    probes.after_fork()


os.register_at_fork(
    before=probes.before_fork,
    after_in_parent=probes.after_fork_in_parent,
    after_in_child=_after_fork,
)


def _begin(name: str) -> _Block:
    call_hook()
    with _lock:
        block = _Block(probes.current_phase())
        _blocks[block] = None
        _mark(_encoded(name))
    return block


def _leave(block: _Block) -> None:
    call_hook()
    with _lock:
        blocks = list(_blocks)
        if block not in blocks:
            return
        later = blocks[blocks.index(block) + 1 :]
        _blocks.pop(block, None)
        # One that this thread has not entered by now was a statement.
        if heir := next((b for b in later if b.is_entered or b.thread != block.thread), None):
            heir.earlier = block.earlier
        else:
            _mark(block.earlier)


class PhaseMarker:
    """What `phase` returns: a context manager and a decorator."""

    __slots__ = ("_begun", "_entered", "_name")

    def __init__(self, name: str, begun: _Block | None = None) -> None:
        self._name = name
        self._begun = begun
        self._entered: list[_Block] = []

    def __enter__(self) -> None:
        block, self._begun = self._begun or _begin(self._name), None
        block.is_entered = True
        self._entered.append(block)

    def __exit__(self, *exception: object) -> None:
        _leave(self._entered.pop())

    def __call__(self, function: Function, /) -> Function:
        from jtrace.markers.wrapping import wrap

        # It was stored before it was applied.
        if self._begun and probes.current_phase() == _encoded(self._name):
            _leave(self._begun)
        self._forget()
        name = self._name
        wrapper: Function = wrap(function, lambda: PhaseMarker(name))
        return wrapper

    def _forget(self, blocks: dict[_Block, None] = _blocks) -> None:  # globals are gone at shutdown
        if self._begun:
            blocks.pop(self._begun, None)
        self._begun = None

    __del__ = _forget

    def __repr__(self) -> str:
        return f"jtrace.phase({self._name!r})"


def phase(name: str, /) -> PhaseMarker:
    """Begins a phase of the whole process.

    As a statement, it lasts until the next. In `with` and as a decorator, the earlier phase comes
    back at the end.
    """
    if not isinstance(name, str):
        raise TypeError(f'a phase needs a name, as in phase("load"), not {name!r}')
    is_decorator = call_sites.result_is_called(sys._getframe().f_back)
    return PhaseMarker(name, None if is_decorator else _begin(name))


def remember_phase() -> Callable[[], None]:
    """Returns a function that comes back to the current phase, if another has begun by then."""
    earlier = probes.current_phase()
    return lambda: None if probes.current_phase() == earlier else _mark(earlier)
