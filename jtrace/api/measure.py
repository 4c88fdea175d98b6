"""Counting events around a call or a block, in the calling thread."""

from collections.abc import Callable, Iterable, Sequence, Set
from threading import get_native_id
from typing import ParamSpec, Self

from jtrace.api.callables import check_measurable
from jtrace.api.events import AnyEvent, perf_name
from jtrace.errors import JtraceError, UsageError
from jtrace.kernel.counts import Count
from jtrace.kernel.thread_counters import ThreadCounters
from jtrace.kernel.thread_events import parse_thread_event

_Arguments = ParamSpec("_Arguments")


class PartialRead(JtraceError):  # noqa: N818 (py-perf-event's name)
    """Some counters ran for only part of the time, so there is no exact result.

    Both attributes have one item for each event. `coverage` is the share of the time that was
    counted, from 0 to 1. `estimates` is the count scaled up to the whole time: exact where the
    coverage is 1, and None where there is nothing sound to scale.
    """

    def __init__(
        self, cause: str, remedy: str, estimates: list[int | None], coverage: list[float]
    ) -> None:
        super().__init__(cause, remedy)
        self.estimates = estimates
        self.coverage = coverage

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.cause, self.remedy, self.estimates, self.coverage)


def _exact_values(names: Sequence[str], counts: Sequence[Count]) -> list[int]:
    if all(count.exact for count in counts):
        return [count.value for count in counts]
    name, worst = min(zip(names, counts, strict=True), key=lambda pair: pair[1].coverage)
    cause = f"{name} was counted for only {int(worst.coverage * 1000) / 10}% of the time"
    if worst.everywhere:
        cause += ", as the PMU was multiplexed"
        remedy = "count fewer events at once, or catch PartialRead and use its estimates"
    else:
        cause += ", and only some of this CPU's cores have it"
        remedy = "keep the thread on those cores with os.sched_setaffinity"
    estimates = [count.estimate for count in counts]
    raise PartialRead(cause, remedy, estimates, [count.coverage for count in counts])


def _names(events: Iterable[AnyEvent]) -> list[str]:
    if isinstance(events, str | bytes | Set) or not isinstance(events, Iterable):
        raise TypeError(f"events must be a list, such as [Software.TASK_CLOCK], not {events!r}")
    return [perf_name(event) for event in events]


def _wrong_thread() -> UsageError:
    return UsageError(
        "this Measure was enabled in another thread or process",
        "disable it there, and give each thread its own",
    )


class Measure:
    """Counts events in the thread that enables it. Counts add up over every enabled span.

    `with` enables it on entry and closes it on exit. Other threads and child processes are not
    counted. An event that cannot be counted here raises `JtraceError` at once.
    """

    def __init__(self, events: Iterable[AnyEvent]) -> None:
        self._names = _names(events)
        self._events = [parse_thread_event(name) for name in self._names]
        self._counters: ThreadCounters | None = ThreadCounters(self._events)
        self._closed_counts = [Count()] * len(self._events)
        self._abandoned = False

    def enable(self) -> None:
        """Starts or resumes counting, in the calling thread."""
        counters = self._counters
        if counters and counters.counting:
            self._require_thread(counters)
            return
        if not counters or counters.thread_id != get_native_id():
            self.close()
            counters = self._counters = ThreadCounters(self._events)
        counters.start()

    def disable(self) -> None:
        """Pauses counting. Only the thread that enabled it may."""
        counters = self._counters
        if counters and counters.counting and not counters.stop():
            raise _wrong_thread()

    def read(self) -> list[int]:
        """One count for each event so far, or `PartialRead` if any is not exact.

        While it is enabled, only the counted thread may read.
        """
        if self._abandoned:
            raise _wrong_thread()
        return _exact_values(self._names, self._counts())

    def close(self) -> None:
        """Stops counting and frees the descriptors. `read` still works, and `enable` reopens."""
        counters = self._counters
        if not counters:
            return
        try:
            # This must not raise in a forked child, which leaves its parent's `with` as it exits.
            if counters.counting and not counters.stop():
                self._abandoned = True
            else:
                self._closed_counts = self._counts()
        finally:
            self._counters = None
            counters.close()

    def __enter__(self) -> Self:
        self.enable()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @staticmethod
    def _require_thread(counters: ThreadCounters) -> None:
        if counters.thread_id != get_native_id():
            raise _wrong_thread()

    def _counts(self) -> list[Count]:
        if not self._counters:
            return self._closed_counts
        if self._counters.counting:
            self._require_thread(self._counters)
        return list(map(Count.plus, self._closed_counts, self._counters.read()))


def measure(
    events: Iterable[AnyEvent],
    fn: Callable[_Arguments, object],
    /,
    *args: _Arguments.args,
    **kwargs: _Arguments.kwargs,
) -> list[int]:
    """Calls `fn(*args, **kwargs)` and returns one count for each event.

    Only the calling thread is counted, not the threads and processes that `fn` starts. Raises
    `PartialRead` if a count is not exact, and `JtraceError`, before the call, if an event cannot be
    counted here.
    """
    names = _names(events)
    check_measurable(fn)
    counters = ThreadCounters([parse_thread_event(name) for name in names])
    try:
        counters.start()
        result = fn(*args, **kwargs)
        if not counters.stop():
            raise UsageError(
                "the measured function forked, and returned in the child",
                "end the child with os._exit",
            )
        del result  # freeing it is not the function's work
        return _exact_values(names, counters.read())
    finally:
        counters.close()
