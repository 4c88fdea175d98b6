"""What the tracing loop needs to know about the thing that it traces."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from jtrace.model.settings import Scope
from jtrace.target.hold import Hold

if TYPE_CHECKING:
    from jtrace.target.channel import Channel
    from jtrace.target.token_relay import TokenRelay


class Target:
    """By itself, the whole machine."""

    scope = Scope("all")
    description = "the whole machine"
    exit_fd: int | None = None
    """Becomes readable when the target has ended."""
    hold: Hold | None = None
    channel: "Channel | None" = None
    """Through which its markers come, when there is no BPF."""
    tokens: "TokenRelay | None" = None
    program: str | None = None
    """A file to probe before the target begins."""
    environment: Mapping[str, str] = os.environ
    """That of a launched command; else jtrace's own."""
    notes: tuple[str, ...] = ()

    def open_channel(self, owner_uid: int | None = None) -> None:
        from jtrace.target.channel import Channel

        try:
            self.channel = Channel(owner_uid)
        except OSError as error:
            self.notes += (f"Markers are not seen, as there is no System V memory: {error}.",)

    def begin(self) -> None:
        """Called once the trace is live."""

    def has_ended(self) -> bool:
        return False

    def close(self) -> None:
        """Lets go of the target, and leaves it running."""
