"""Code in the marking process that hears of each marker, in the marking thread."""

from __future__ import annotations

import os
from _thread import RLock

from jtrace.markers import probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Listener(Protocol):
        def phase_began(self, name: bytes | None) -> None:
            """None is the phase from before the first marker."""

        def zone_began(self, token: int, name: str) -> None: ...

        def zone_ended(self, token: int) -> None: ...

        def zone_suspended(self, token: int) -> None: ...

        def zone_resumed(self, token: int) -> None: ...


current: tuple[Listener, ...] = ()
_lock = RLock()


def add(listener: Listener) -> None:
    global current
    with _lock:
        current = (*current, listener)
        probes.set_listening(True)


def remove(listener: Listener) -> None:
    global current
    with _lock:
        current = tuple(other for other in current if other is not listener)
        probes.set_listening(bool(current))


def _forget_in_child() -> None:
    """Listeners belong to the process that added them."""
    global current, _lock
    current, _lock = (), RLock()
    probes.set_listening(False)


os.register_at_fork(after_in_child=_forget_in_child)
