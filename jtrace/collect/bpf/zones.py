"""The part of a window that is about zones."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.marker_cost import marker_costs_ns
from jtrace.collect.bpf.marker_links import MarkerLinker
from jtrace.collect.bpf.names import ZonePaths
from jtrace.collect.names import NOTICES, Note
from jtrace.ebpf.records import LedgerState, SpecialBucket
from jtrace.model.window import RECURSED, UNFINISHED, SpanGroup, Window

_BUCKETS: dict[int, int] = {
    SpecialBucket.BUCKET_UNFINISHED: UNFINISHED,
    SpecialBucket.BUCKET_RECURSED: RECURSED,
}
_PARTIAL_NOTE = (
    "Zones were followed only while a view asked for them. Spans that were open at either end of "
    "that time are not counted."
)


class ZoneCollector:
    def __init__(
        self, ledger: Ledger, linker: MarkerLinker, given_names: Sequence[str], note: Note
    ) -> None:
        self._ledger = ledger
        self._linker = linker
        self._note = note
        self._trial = ExitStack()
        self._is_partial = False
        self.paths = ZonePaths(ledger, given_names, note)

    def start_afresh(self) -> None:
        """When zones are turned on or off, the ends of those that are open go unseen."""
        self._ledger.take_suspended_zones(None)
        self._is_partial = True

    def _ended_spans(self, *, is_last: bool) -> Iterator[SpanGroup]:
        for path, bucket, sums in self._ledger.drain_spans(is_last=is_last):
            yield SpanGroup(self.paths.path(path), _BUCKETS.get(bucket, bucket), *sums)

    def _never_resumed(self, window: Window, *, is_last: bool) -> Iterator[SpanGroup]:
        exited = {owner.process.id for owner in window.accounts.owners if owner.process.exited}
        if not (exited or is_last):
            return
        for process, zone in self._ledger.take_suspended_zones(None if is_last else exited):
            end_ns = zone.suspended_ns if process in exited else window.end_ns
            if zone.begin_ns:
                wall_ns = max(0, end_ns - zone.begin_ns)
                yield SpanGroup(self.paths.path(zone.path), UNFINISHED, 1, wall_ns, 0, 0)

    def complete(self, window: Window, state: LedgerState, *, is_last: bool) -> Window:
        if not state.has_zones:
            return window
        groups = (
            *self._ended_spans(is_last=is_last),
            *self._never_resumed(window, is_last=is_last),
        )
        open_zones = sum(group.spans for group in groups if group.bucket == UNFINISHED)
        origins = self.paths.take_new_origins()
        if origins and self._is_partial:
            self._note(_PARTIAL_NOTE)
        for notice, text in enumerate(NOTICES):
            if state.notices >> notice & 1:
                self._note(text)
        traps = self.paths.traps if is_last else ()
        return window._replace(
            zone_spans=groups,
            zone_origins=origins,
            marker_costs_ns=marker_costs_ns(self._linker, traps, self._trial),
            lost={**window.lost, "open_zones": open_zones} if open_zones else window.lost,
        )

    def close(self) -> None:
        self._trial.close()
