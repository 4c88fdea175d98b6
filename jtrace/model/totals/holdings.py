"""Who holds the rows of a table, so that a full one can be shared fairly."""

from collections.abc import Hashable, Sequence

from jtrace.model.tenants import tenant_of
from jtrace.model.totals.metrics import Labels

Holder = Sequence[Hashable]
"""Whose a row is, from the widest to the narrowest: a tenant, its cgroups, a program, a process."""

_DEEPEST = 8


def holder_of(cgroup: str, workload: str) -> tuple[str, ...]:
    # The whole path comes last, which keeps a cgroup's own rows apart from those below it.
    return tenant_of(cgroup, workload), *cgroup.split("/")[1:_DEEPEST], cgroup


class Holdings:
    """A tree of holders, which counts the rows at and below each."""

    __slots__ = ("_below", "_largest", "count", "rows")

    def __init__(self) -> None:
        self.count = 0
        self.rows: set[Labels] = set()
        self._below: dict[Hashable, Holdings] = {}
        self._largest: Holdings | None = None

    def add(self, holder: Holder, row: Labels) -> None:
        node = self
        for key in holder:
            node.count, node._largest = node.count + 1, None
            node = node._below.get(key) or node._below.setdefault(key, Holdings())
        node.count += 1
        node.rows.add(row)

    def remove(self, holder: Holder, row: Labels) -> None:
        node = self
        for key in holder:
            node.count, node._largest = node.count - 1, None
            if node._below[key].count == 1:
                del node._below[key]
                return
            node = node._below[key]
        node.count -= 1
        node.rows.remove(row)

    def of(self, holder: Holder) -> "Holdings":
        node = self
        for key in holder:
            if key not in node._below:
                return Holdings()
            node = node._below[key]
        return node

    def _largest_below(self) -> "Holdings | None":
        if self._largest is None and self._below:
            self._largest = max(self._below.values(), key=lambda node: node.count)
        return self._largest

    def rows_owed_to(self, holder: Holder) -> set[Labels]:
        """The rows of one who should give one up to that holder; empty if it has its share.

        A rival must hold at least two more, or the two would take turns to displace each other.
        """
        node = self
        for key in holder:
            own, rival = node._below.get(key), node._largest_below()
            if rival and rival.count >= (own.count if own else 0) + 2:
                while larger := rival._largest_below():
                    rival = larger
                return rival.rows
            if own is None:
                break
            node = own
        return set()
