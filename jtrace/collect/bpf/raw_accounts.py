"""The ledger's accounts, with names in place of its numbers."""

import mmap
import struct
from array import array
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from jtrace.collect.bpf.cgroup_paths import CgroupPaths
from jtrace.collect.bpf.ledger import Fields, RawAccount
from jtrace.collect.bpf.names import PhaseNames, ZonePaths
from jtrace.ebpf import records
from jtrace.model.accounts import (
    FIRST_COUNTER,
    OTHER,
    OTHER_PROCESS,
    PEAK_RSS,
    Accounts,
    Owner,
    Process,
)
from jtrace.model.text import decode_task_name
from jtrace.model.window import Background

_KEY_FIELDS = struct.Struct("QQQQQIIQ")
_KEY, _NAME, _NAMED_NS, _EXITED, _PARENT, _AMOUNTS = range(6)


def of_exited_processes(raw: Iterable[RawAccount]) -> list[RawAccount]:
    """The accounts in which a process was closed."""
    return [account for account in raw if account[_EXITED]]


class AccountReader:
    def __init__(
        self,
        cgroups: CgroupPaths,
        phases: PhaseNames,
        zones: ZonePaths,
        describe_class: Callable[[int], tuple[int, str]],
        counters: int,
    ) -> None:
        self._cgroups = cgroups
        self._phases = phases
        self._zones = zones
        self._describe_class = describe_class
        self._width = FIRST_COUNTER + records.COUNTER_TOTALS * counters
        self._last_owners: dict[Fields, Owner] = {}

    def _owner(self, key: bytes, name: bytes, exited: int, parent: int) -> Owner:
        fields = _KEY_FIELDS.unpack(key)
        process_id, cgroup, phase, occurrence_ns, zone, pid, cpu_class, thread = fields
        text = decode_task_name(name.partition(b"\0")[0])
        return Owner(
            Process(process_id, pid or None, text, bool(exited), parent),
            self._cgroups.path(cgroup),
            self._phases.name(phase),
            *self._describe_class(cpu_class),
            occurrence_ns,
            self._zones.path(zone),
            thread,
        )

    def read(self, raw: Iterable[RawAccount], spilled: Sequence[Background]) -> Accounts:
        ordered = sorted(raw, key=itemgetter(_NAMED_NS))
        identities = list(map(itemgetter(_KEY, _NAME, _EXITED, _PARENT), ordered))
        earlier = self._last_owners.get
        owners = [earlier(identity) or self._owner(*identity) for identity in identities]
        self._last_owners = dict(zip(identities, owners, strict=True))
        amounts = array("Q", b"".join(map(itemgetter(_AMOUNTS), ordered)))
        peaks = slice(PEAK_RSS, None, self._width)
        amounts[peaks] = array("Q", [pages * mmap.PAGESIZE for pages in amounts[peaks]])
        for usage, package, core_type in spilled:
            owners.append(Owner(OTHER_PROCESS, OTHER, OTHER, package, core_type))
            amounts.extend((0, 0, 0, *usage.amounts, *[0] * self._width)[: self._width])
        return Accounts(owners, amounts.tobytes(), self._width)
