"""`jtrace.before_phase`."""

from __future__ import annotations

import os
from _thread import get_ident

from jtrace.markers import probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_hook: Callable[[], object] | None = None
_threads_in_hook: set[int] = set()


def before_phase(function: Callable[[], object] | None, /) -> None:
    """Has `function` called just before each phase begins, and as a session starts and ends.

    Give it `torch.cuda.synchronize`, so that queued GPU work stays in the phase that queued it.
    It is called only while a tracer is attached. It replaces the earlier one; None removes that.
    """
    global _hook
    if function is not None and not callable(function):
        raise TypeError(
            f"before_phase needs a function, as in before_phase(torch.cuda.synchronize), "
            f"not {function!r}"
        )
    _hook = function


def call_hook(*, is_traced: bool = False) -> None:
    hook = _hook
    if (
        hook is None
        or not (is_traced or probes.are_phases_traced())
        or get_ident() in _threads_in_hook
    ):
        return
    _threads_in_hook.add(get_ident())
    try:
        hook()
    except Exception as error:  # or the program would fail only while it is traced
        import warnings

        before_phase(None)
        message = f"the before_phase function raised {error!r}, and will not be called again"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    finally:
        _threads_in_hook.discard(get_ident())


# A GPU's context does not survive a fork.
os.register_at_fork(after_in_child=lambda: before_phase(None))
