"""The counters of users' probes, as extra columns of the ledger's accounts."""

from collections.abc import Callable, Sequence

from jtrace.collect.bpf.ledger import Fields, Ledger


class UserProbes:
    def __init__(
        self,
        paths: Sequence[str],
        ledger: Ledger,
        taken: Sequence[str],
        note: Callable[[str], None],
    ) -> None:
        self.names: tuple[str, ...] = ()

    def complete(self, accounts: list[tuple[Fields, Fields]]) -> list[tuple[Fields, Fields]]:
        """Adds three columns for each name to every account, and accounts that are missing."""
        return accounts

    def close(self) -> None:
        pass
