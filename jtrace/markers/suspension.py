"""Telling the tracer when a generator or a task that has zones open stops and runs again.

A `with` block hears nothing of a `yield` or an `await` inside it, so this watches the frame that
owns the zone, and only while a tracer is attached. From Python 3.12, sys.monitoring does that at
no cost to other code. Python 3.11 has only the profile hook, which slows the whole thread, so
there asyncio's tasks are watched from the event loop instead.
"""

from __future__ import annotations

import sys
from _thread import _local

from jtrace.markers import call_sites, listeners, probes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

# As in enum notice, in ebpf/records.h.
_NOTICE_PROFILE_HOOK = 0
_NOTICE_NO_HOOK = 1
_TOOL_NAME = "jtrace"
_UNRESERVED_TOOL_IDS = (3, 4)
_ENTERING_FUNCTIONS = ("__enter__", "__aenter__", "enter_context", "enter_async_context")


class _Thread(_local):
    def __init__(self) -> None:
        self.profiled_tokens: set[int] = set()
        self.running_task = 0


# Owners are kept by id, so that following them keeps nothing alive. Tokens are outermost first.
_frames = probes.followed_frames
_tasks: dict[int, list[int]] = {}
_places: dict[int, tuple[dict[int, list[int]], int]] = {}
_thread = _Thread()
_monitoring: Any = getattr(sys, "monitoring", None)
_tool_id: int | None = None
_watches_event_loops = False


def _suspend(tokens: list[int] | None) -> None:
    for token in reversed(tokens or ()):
        for listener in listeners.current:
            listener.zone_suspended(token)
        probes.zone_suspend(token)


def _resume(tokens: list[int] | None) -> None:
    for token in tokens or ():
        probes.zone_resume(token)
        for listener in listeners.current:
            listener.zone_resumed(token)


def _is_entering(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_code.co_name in _ENTERING_FUNCTIONS


def _find_owner(frame: FrameType | None) -> FrameType | None:
    """A context manager's zone is its user's, also across the `yield` of a @contextmanager."""
    wanted_flags = call_sites.SUSPENDS
    while frame:
        flags = frame.f_code.co_flags
        is_generator = flags & (call_sites.GENERATOR | call_sites.ASYNC_GENERATOR)
        if not (_is_entering(frame) or (is_generator and _is_entering(frame.f_back))):
            if flags & wanted_flags:
                return frame
            # A handle from a plain function belongs to the task that called it, if any.
            wanted_flags = call_sites.COROUTINE
        frame = frame.f_back
    return None


def _hand_up(frame: FrameType) -> None:
    """The frame is returning, and its open handles go with its result."""
    for token in tuple(_frames.get(id(frame), ())):
        forget(token)
        follow(token, frame.f_back)


def _on_yield(code: CodeType, *_: object) -> None:
    _suspend(_frames.get(id(sys._getframe(1))))
    if not (_frames or probes.is_traced()):
        _monitoring.set_local_events(_tool_id, code, 0)


def _on_resume(*_: object) -> None:
    _resume(_frames.get(id(sys._getframe(1))))


def _on_return(*_: object) -> None:
    _hand_up(sys._getframe(1))


def _claim_tool_id() -> int | None:
    """A number with sys.monitoring that has the callbacks. Threads that race get the same one."""
    events = _monitoring.events
    for number in _UNRESERVED_TOOL_IDS:
        try:
            _monitoring.use_tool_id(number, _TOOL_NAME)
        except ValueError:
            if _monitoring.get_tool(number) != _TOOL_NAME:
                continue
        _monitoring.register_callback(number, events.PY_YIELD, _on_yield)
        _monitoring.register_callback(number, events.PY_RESUME, _on_resume)
        _monitoring.register_callback(number, events.PY_THROW, _on_resume)
        _monitoring.register_callback(number, events.PY_RETURN, _on_return)
        _monitoring.set_events(number, events.PY_THROW)  # it cannot be had for one function
        return number
    return None


def _monitor(code: CodeType) -> bool:
    global _tool_id
    events = _monitoring.events
    if _tool_id is None and (_tool_id := _claim_tool_id()) is None:
        return False
    if not _monitoring.get_local_events(_tool_id, code):
        wanted = events.PY_YIELD | events.PY_RESUME | events.PY_RETURN
        _monitoring.set_local_events(_tool_id, code, wanted)
    return True


def on_profile_event(frame: FrameType, event: str) -> None:
    if event == "call":
        _resume(_frames.get(id(frame)))
    elif event == "return" and call_sites.is_at_yield(frame):
        _suspend(_frames.get(id(frame)))
    elif event == "return":
        _hand_up(frame)


def _profile(token: int) -> bool:
    if sys.getprofile() not in (None, probes.profile_hook):
        return False
    if not _thread.profiled_tokens:
        probes.notice(_NOTICE_PROFILE_HOOK)
    _thread.profiled_tokens.add(token)
    sys.setprofile(probes.profile_hook)
    return True


def _switch_to_task(task_id: int) -> None:
    _suspend(_tasks.get(_thread.running_task))
    _thread.running_task = task_id
    _resume(_tasks.get(task_id))


def _watch_event_loops(handle_class: Any) -> None:
    global _watches_event_loops
    _watches_event_loops = True
    run = handle_class._run

    def run_with_zones(handle: Any) -> None:
        if not _tasks:
            run(handle)
        else:
            _switch_to_task(id(getattr(handle._callback, "__self__", None)))
            run(handle)
        if _tasks:
            _switch_to_task(0)

    handle_class._run = run_with_zones


def _current_task_id(owner: FrameType) -> int:
    """0 unless asyncio's own event loop will tell when the owner stops."""
    asyncio = sys.modules.get("asyncio")
    # Inside a watched frame, an inner zone must be resumed after that frame's.
    if not asyncio or not owner.f_code.co_flags & call_sites.COROUTINE or _thread.profiled_tokens:
        return 0
    loop = asyncio._get_running_loop()
    if not isinstance(loop, asyncio.BaseEventLoop) or not (task := asyncio.current_task()):
        return 0
    if not _watches_event_loops:
        _watch_event_loops(asyncio.Handle)
    return id(task)


def follow(token: int, frame: FrameType | None) -> bool:
    """Returns whether the zone has an owner, and so must be forgotten at its end."""
    owner = _find_owner(frame)
    if owner is None:
        return False
    if not _monitoring and (task_id := _current_task_id(owner)):
        _thread.running_task = task_id
        owners, owner_id = _tasks, task_id
    elif _monitor(owner.f_code) if _monitoring else _profile(token):
        owners, owner_id = _frames, id(owner)
    else:
        probes.notice(_NOTICE_NO_HOOK)
        return False
    owners.setdefault(owner_id, []).append(token)
    _places[token] = owners, owner_id
    return True


def forget(token: int) -> None:
    if place := _places.pop(token, None):
        owners, owner_id = place
        tokens = owners.get(owner_id, [])
        if token in tokens:  # not so if its owner began it just as another thread ended the last
            tokens.remove(token)
        if not tokens:
            owners.pop(owner_id, None)
    if profiled_tokens := _thread.profiled_tokens:
        profiled_tokens.discard(token)
        if not _frames:  # the others ended on other threads
            profiled_tokens.clear()
        if not profiled_tokens and sys.getprofile() is probes.profile_hook:
            sys.setprofile(None)
