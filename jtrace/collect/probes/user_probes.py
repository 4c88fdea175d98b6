"""The counters of users' probes, as extra columns of the ledger's accounts."""

import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from jtrace.collect.bpf.ledger import Ledger, RawAccount
from jtrace.collect.bpf.marker_links import Closer, close_together
from jtrace.collect.probes.count_maps import MAX_NAMES, MAX_SUMS, CountMaps, Sum
from jtrace.collect.probes.loader_process import LoaderProcess
from jtrace.collect.probes.sources import read_source
from jtrace.collect.probes.system_bcc import find_bcc
from jtrace.ebpf import records
from jtrace.errors import UsageError
from jtrace.kernel.event_names import parse_event
from jtrace.model.accounts import OTHER
from jtrace.model.compare.samples import OWN_METRICS
from jtrace.model.text import decode_path

_MAX_PROBES = 8
_LEDGER_MAPS = {
    "tasks": "tasks",
    "spare_tasks": "spare_tasks",
    "timelines": "timelines",
    "cpus": "cpus",
    "state": ".bss",
}
_SPILL_KEY = bytes(records.AccountKey(phase=records.ReservedPhase.PHASE_OTHER))
_SPILL_NOTE = (
    f"The probes had over {MAX_SUMS:,} sums in one window. The rest of their counts are in the "
    f"process and phase {OTHER}."
)


def _is_event(name: str) -> bool:
    with suppress(UsageError):
        return bool(parse_event(name))
    return False


class UserProbes:
    def __init__(self, paths: Sequence[str], ledger: Ledger, note: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._note = note
        self.names: tuple[str, ...] = ()
        sources = {source.path: source for source in map(read_source, paths)}.values()
        if len(sources) > _MAX_PROBES:
            raise UsageError(f"{len(sources)} probes are too many", f"give {_MAX_PROBES} at most")
        bcc_folder = find_bcc()

        with ExitStack() as cleanup, ExitStack() as loaders_cleanup:
            self._maps = CountMaps(cleanup)
            fds = {role: ledger.object.map(name).fd for role, name in _LEDGER_MAPS.items()}
            fds |= self._maps.fds
            hooks: list[Closer] = []
            cleanup.callback(close_together, hooks)
            loaders = [LoaderProcess(each, bcc_folder, fds, loaders_cleanup) for each in sources]
            for source, loader in zip(sources, loaders, strict=True):
                names, hook_fds = loader.result()
                hooks += (partial(os.close, fd) for fd in hook_fds)
                for name in names:
                    self._add_column(name, source.label)
            self._cleanup = cleanup.pop_all()

    def _add_column(self, name: str, label: str) -> None:
        what = f"the probe {label} counts {decode_path(name)!r}"
        if not (name.strip() and name.isprintable()):
            raise UsageError(f"{what}, which cannot head a column", "give it a printable name")
        # Energy is shared out by events, which are known by their names.
        if name in self.names or _is_event(name):
            owner = "another probe" if name in self.names else "a perf event"
            raise UsageError(f"{what}, which is the name of {owner}'s column", "rename it")
        if name in OWN_METRICS:  # a comparison would take the one for the other
            raise UsageError(f"{what}, which is the name of one of jtrace's figures", "rename it")
        if len(self.names) == MAX_NAMES:
            raise UsageError(f"{what}, which is one name too many", f"use {MAX_NAMES} at most")
        self.names += (name,)
        self._maps.add_column(name)

    def _sums(self) -> Iterator[Sum]:
        yield from self._maps.drain(1 - self._ledger.state().half)
        for column, amount in self._maps.take_spills():
            self._note(_SPILL_NOTE)
            yield Sum(_SPILL_KEY, column, amount, 0, OTHER.encode())

    def complete(self, accounts: list[RawAccount]) -> list[RawAccount]:
        """Adds three columns for each name to every account, and accounts that are missing."""
        no_counts = array("Q", [0] * (records.COUNTER_TOTALS * len(self.names)))
        counts: dict[bytes, array[int]] = {}
        keys, no_amounts = {account[0] for account in accounts}, bytes(self._ledger.amounts_bytes)
        missing: list[RawAccount] = []
        for key, column, amount, parent, process_name in self._sums():
            if key not in counts:
                counts[key] = no_counts[:]
                if key not in keys:
                    missing.append((key, process_name, 0, 0, parent, no_amounts))
            counts[key][records.COUNTER_TOTALS * column] = amount
        # The census and the first window may both have a key. Its counts go to one of them.
        completed = [
            (*account[:-1], account[-1] + counts.pop(account[0], no_counts).tobytes())
            for account in reversed(accounts + missing)
        ]
        return completed[::-1]

    def close(self) -> None:
        self._cleanup.close()
