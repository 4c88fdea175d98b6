"""The tree of zones over a trace."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import ceil

from jtrace.model.accounts import OTHER
from jtrace.model.report import Durations, ZoneRow
from jtrace.model.settings import Setup
from jtrace.model.tally import Basis, Tally
from jtrace.model.window import RECURSED, UNFINISHED, SpanGroup, Window, ZoneOrigin

MAX_MARKER_SHARE = 0.05
MAX_ZONES = 10_000
# Making a decorator begins a span and takes it back, which leaves a path and a trace of CPU time.
_TAKEN_BACK_CPU_NS = 1_000_000

Path = tuple[str, ...]


def _merged(ours: SpanGroup, theirs: SpanGroup) -> SpanGroup:
    return ours._replace(
        spans=ours.spans + theirs.spans,
        wall_ns=ours.wall_ns + theirs.wall_ns,
        min_ns=min(ours.min_ns, theirs.min_ns),
        max_ns=max(ours.max_ns, theirs.max_ns),
        bytes=ours.bytes + theirs.bytes,
    )


def _percentile_ns(groups: Sequence[SpanGroup], share: float) -> float:
    """By nearest rank, taking the spans of a group to be evenly spread."""
    rank = ceil(share * sum(group.spans for group in groups))
    for group in groups:
        if rank <= group.spans:
            break
        rank -= group.spans
    return group.min_ns + (group.max_ns - group.min_ns) * (rank - 1) / max(1, group.spans - 1)


def _durations(groups: Sequence[SpanGroup]) -> Durations:
    if not groups:
        return Durations()
    mean_ns = sum(group.wall_ns for group in groups) / sum(group.spans for group in groups)
    middle_ns = _percentile_ns(groups, 0.5), _percentile_ns(groups, 0.99)
    return Durations(
        *(ns / 1e9 for ns in (groups[0].min_ns, mean_ns, *middle_ns, groups[-1].max_ns))
    )


class _Zone:
    def __init__(self) -> None:
        self.own = Tally()
        self.groups: dict[int, SpanGroup] = {}
        self.origin: ZoneOrigin | None = None

    def add_spans(self, group: SpanGroup) -> None:
        earlier = self.groups.get(group.bucket)
        self.groups[group.bucket] = _merged(earlier, group) if earlier else group

    def spans_in(self, bucket: int) -> int:
        return self.groups[bucket].spans if bucket in self.groups else 0

    @property
    def wall_ns(self) -> int:
        return sum(group.wall_ns for group in self.groups.values())


class _Subtree:
    """A zone with its sums over the zones below it."""

    def __init__(self, path: Path, zone: _Zone, children: list["_Subtree"]) -> None:
        self.path = path
        self.zone = zone
        self.own, self.whole = Tally(), Tally()
        self.own.add(zone.own)
        self.whole.add(zone.own)
        self.spans = sum(group.spans for group in zone.groups.values())
        for child in children:
            self.whole.add(child.whole)
            self.spans += child.spans
            if child.was_taken_back:
                self.own.add(child.whole)
        self.children = [child for child in children if not child.was_taken_back]
        self.children.sort(key=lambda child: (-child.zone.wall_ns, child.path))

    @property
    def was_taken_back(self) -> bool:
        return not self.spans and self.whole.cpu_ns < _TAKEN_BACK_CPU_NS

    def descendants(self) -> Iterator["_Subtree"]:
        for child in self.children:
            yield child
            yield from child.descendants()


class ZoneTable:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._zones: defaultdict[Path, _Zone] = defaultdict(_Zone)
        self._costs_ns: dict[str, int] = {}

    def add_window(self, window: Window) -> None:
        self._costs_ns.update(window.marker_costs_ns)
        for origin in window.zone_origins:
            zone = self._zones[origin.path]
            zone.origin = zone.origin or origin
        for group in () if window.warm_up else window.zone_spans:
            self._zones[group.path].add_spans(group)

    def add(self, path: Path, tally: Tally) -> None:
        if path:
            self._zones[path].own.add(tally)

    def trim(self) -> int:
        """Once it is full, merges all but the costliest zones into (other). Returns how many."""
        if len(self._zones) <= MAX_ZONES:
            return 0
        costs_ns: Counter[Path] = Counter()
        for path, zone in self._zones.items():
            for depth in range(len(path)):
                costs_ns[path[: depth + 1]] += zone.own.cpu_ns + zone.wall_ns
        # A zone costs at least as much as one inside it, and comes first.
        kept = {(), *(path for path, _ in costs_ns.most_common(MAX_ZONES // 4))}
        merged = {path: self._zones.pop(path) for path in list(self._zones) if path not in kept}
        for path, zone in merged.items():
            outer = path[:-1]
            while outer not in kept:
                outer = outer[:-1]
            other = self._zones[(*outer, OTHER)]
            other.own.add(zone.own)
            for group in zone.groups.values() if outer == path[:-1] else ():
                other.add_spans(group)
        return sum(path[-1] != OTHER for path in merged)

    def origins(self) -> tuple[ZoneOrigin, ...]:
        return tuple(zone.origin for zone in self._zones.values() if zone.origin)

    @property
    def marker_cost_s(self) -> float | None:
        """That of the costliest kind in use."""
        return max(self._costs_ns.values()) / 1e9 if self._costs_ns else None

    def _tree(self) -> _Subtree:
        below = defaultdict(set)
        for path in self._zones:
            for depth in range(len(path)):
                below[path[:depth]].add(path[: depth + 1])

        def grow(path: Path) -> _Subtree:
            return _Subtree(path, self._zones.get(path) or _Zone(), list(map(grow, below[path])))

        return grow(())

    def _row(self, tree: _Subtree, basis: Basis | None) -> ZoneRow:
        zone = tree.zone
        finished = [zone.groups[bucket] for bucket in sorted(zone.groups) if bucket >= 0]
        wall_ns, handled = zone.wall_ns, sum(group.bytes for group in finished)
        finished_ns = sum(group.wall_ns for group in finished)
        count = sum(group.spans for group in finished) + zone.spans_in(UNFINISHED)
        self_wall_ns = max(0, wall_ns - sum(child.zone.wall_ns for child in tree.children))
        cost_ns = self._costs_ns.get(zone.origin.trap) if zone.origin else None
        overhead_ns = None if cost_ns is None else 2 * tree.spans * cost_ns
        return ZoneRow(
            path=tree.path,
            spans=count,
            unfinished=zone.spans_in(UNFINISHED),
            recursions=zone.spans_in(RECURSED),
            wall_s=wall_ns / 1e9 if count else None,
            self_wall_s=self_wall_ns / 1e9 if count else None,
            durations=_durations(finished),
            bytes=handled or None,
            bytes_per_s=handled / finished_ns * 1e9 if handled and finished_ns else None,
            site=zone.origin.site if zone.origin else None,
            overhead_s=None if overhead_ns is None else overhead_ns / 1e9,
            is_distorted=bool(count) and (overhead_ns or 0) > MAX_MARKER_SHARE * wall_ns,
            metrics=tree.whole.metrics(self._setup, basis),
            self_metrics=tree.own.metrics(self._setup, basis),
        )

    def rows(self, basis: Basis | None) -> tuple[ZoneRow, ...]:
        """Each zone before those inside it, and the longest first."""
        return tuple(self._row(tree, basis) for tree in self._tree().descendants())
