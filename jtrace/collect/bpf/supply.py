"""A limited supply that users take from and give back to."""

from collections import Counter


class Supply:
    """If it is shared, a user may take more only while at least that user's share stays free.

    So one user gets half at most, a second half of the other half, and a newcomer finds room for
    a small request.
    """

    def __init__(self, size: int, *, is_shared: bool) -> None:
        self._free = size
        self._is_shared = is_shared
        self._taken: Counter[int] = Counter()

    def take(self, user: int, amount: int) -> bool:
        """Returns whether there was room."""
        must_stay_free = self._taken[user] + amount if self._is_shared else 0
        if has_room := self._free - amount >= must_stay_free:
            self._free -= amount
            self._taken[user] += amount
        return has_room

    def give_back(self, user: int, amount: int) -> None:
        self._free += amount
        self._taken -= Counter({user: amount})
