"""Sharing a limited supply among users."""

from collections import Counter


class FairShares:
    """Lets a user take more only while the rest is at least as large as that user's share.

    So one user gets half at most, a second half of the other half, and a newcomer always finds
    room for a small request.
    """

    def __init__(self) -> None:
        self._taken: Counter[int] = Counter()

    def allows(self, user: int, amount: int, free: int) -> bool:
        return self._taken[user] + amount <= free - amount

    def take(self, user: int, amount: int) -> None:
        self._taken[user] += amount

    def give_back(self, user: int, amount: int) -> None:
        self._taken -= Counter({user: amount})
