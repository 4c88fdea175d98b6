"""`jtrace.zone`, and the functions that the extension calls off its quick paths."""

from __future__ import annotations

import sys

from jtrace.markers import call_sites, listeners, probes, suspension
from jtrace.markers.probes import zone
from jtrace.markers.suspension import follow, on_profile_event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

__all__ = ["follow", "on_profile_event", "zone"]


def describe_site(frame: FrameType) -> tuple[bytes, bool]:
    text = call_sites.site_text(frame.f_code.co_filename, frame.f_lineno)
    return text, call_sites.may_suspend(frame)


def began(token: int, name: str) -> None:
    for listener in listeners.current:
        listener.zone_began(token, name)


def ended(token: int) -> None:
    for listener in listeners.current:
        listener.zone_ended(token)
    suspension.forget(token)


def decorate(function: object, name: str, amount: int) -> object:
    from functools import partial

    from jtrace.markers.wrapping import wrap

    caller = sys._getframe(1)
    site = call_sites.site_text(caller.f_code.co_filename, caller.f_lineno)
    return wrap(function, partial(probes.zone_at, name, amount, site))


probes.set_hooks(sys.modules[__name__])
