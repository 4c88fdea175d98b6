"""The recent phases of every process that marks them, so that opening one shows its past."""

from collections import deque
from collections.abc import Iterable

from jtrace.model.watch.opened import Stay
from jtrace.model.window import Span, Window

_SPANS_PER_PROCESS = 4000
_MAX_SPANS = 100_000


class RecentStays:
    def __init__(self) -> None:
        self._ended: dict[int, deque[Span]] = {}
        self._open: dict[int, Span] = {}
        self._end_ns = 0

    def add(self, window: Window) -> None:
        self._end_ns, self._open = window.end_ns, {}
        for span in window.spans:
            if span.end_ns > window.end_ns:
                self._open[span.process_id] = span
                continue
            # The process that marked last goes to the end.
            spans = self._ended.pop(span.process_id, None) or deque(maxlen=_SPANS_PER_PROCESS)
            spans.append(span)
            self._ended[span.process_id] = spans

    def forget_before(self, time_ns: int) -> None:
        room = _MAX_SPANS
        for process_id, spans in reversed(list(self._ended.items())):
            while spans and spans[0].end_ns < time_ns:
                spans.popleft()
            room -= len(spans)
            if not spans or room < 0:
                del self._ended[process_id]

    def of_first_marking(self, process_ids: Iterable[int], start_ns: int) -> list[Stay]:
        for process_id in process_ids:
            spans = [*self._ended.get(process_id, ()), *filter(None, [self._open.get(process_id)])]
            if spans:
                return [
                    Stay(
                        span.phase,
                        max(0, span.begin_ns - start_ns) / 1e9,
                        (min(span.end_ns, self._end_ns) - start_ns) / 1e9,
                    )
                    for span in spans
                ]
        return []
