"""Code in the marking process that hears of each marker, in the marking thread."""

from __future__ import annotations

from jtrace.markers import probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    class Listener(Protocol):
        def phase_began(self, name: str | None) -> None:
            """None is the phase from before the first marker."""

        def zone_began(self, token: int, name: str) -> None: ...

        def zone_ended(self, token: int) -> None: ...

        def zone_suspended(self, token: int) -> None: ...

        def zone_resumed(self, token: int) -> None: ...


current: tuple[Listener, ...] = ()


def add(listener: Listener) -> None:
    global current
    current = (*current, listener)
    probes.set_listening(True)


def remove(listener: Listener) -> None:
    global current
    current = tuple(other for other in current if other is not listener)
    probes.set_listening(bool(current))
