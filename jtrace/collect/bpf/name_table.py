"""User space's copy of one of the ledger's tables of names."""

from collections.abc import Container
from typing import Generic, TypeVar

_Name = TypeVar("_Name")

_SWEEP_AFTER = 4096


class NameTable(Generic[_Name]):
    """Names by id. One is forgotten at the second sweep in a row that finds no use for it.

    The first is too early: records that are still on their way from the kernel may hold its id.
    """

    def __init__(self) -> None:
        self._recent: dict[int, _Name] = {}
        self._unused: dict[int, _Name] = {}
        self._kept = 0

    def get(self, key: int) -> _Name | None:
        if (name := self._recent.get(key)) is None and (name := self._unused.get(key)) is not None:
            self._recent[key] = name
        return name

    def add(self, key: int, name: _Name) -> _Name:
        self._recent[key] = name
        return name

    @property
    def needs_sweep(self) -> bool:
        return len(self._recent) > self._kept + _SWEEP_AFTER

    def sweep(self, in_use: Container[int]) -> None:
        used = {key: name for key, name in (self._unused | self._recent).items() if key in in_use}
        self._unused, self._recent, self._kept = self._recent, used, len(used)
