"""Processes over a trace, in bounded memory."""

from jtrace.model.report import ProcessRow
from jtrace.model.settings import Setup
from jtrace.model.tally import Basis, Tally
from jtrace.model.window import OTHER, Account

MAX_EXITED_PROCESSES = 1000
MAX_MERGED_NAMES = 1000


class _Entry:
    __slots__ = ("cgroup", "exited", "name", "phase", "pid", "processes", "tally")

    def __init__(self, pid: int | None, name: str, cgroup: str | None) -> None:
        self.pid = pid
        self.name = name
        self.cgroup = cgroup
        self.phase: str | None = None
        self.exited = False
        self.processes = 1
        self.tally = Tally()


class ProcessTable:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._by_id: dict[int, _Entry] = {}
        self._merged_by_name: dict[str, _Entry] = {}
        self._exited = 0

    def add(self, account: Account, tally: Tally) -> None:
        process = account.process
        entry = self._by_id.get(process.id)
        if entry is None:
            entry = self._by_id[process.id] = _Entry(process.pid, process.name, account.cgroup)
        entry.name = process.name or entry.name
        entry.cgroup = account.cgroup
        entry.phase = account.phase
        if process.exited and not entry.exited:
            entry.exited = True
            self._exited += 1
        entry.tally.add(tally)

    def forget_exited(self) -> None:
        self._by_id = {key: entry for key, entry in self._by_id.items() if not entry.exited}
        self._exited = 0

    def trim(self, slack: int = MAX_EXITED_PROCESSES) -> None:
        """Merges all but the costliest exited processes by name. Slack spares frequent sorting."""
        if self._exited <= MAX_EXITED_PROCESSES + slack:
            return
        exited = [key for key, entry in self._by_id.items() if entry.exited]
        exited.sort(key=lambda key: self._by_id[key].tally.cost, reverse=True)
        for key in exited[MAX_EXITED_PROCESSES:]:
            self._merge(self._by_id.pop(key))
        self._exited = MAX_EXITED_PROCESSES

    def _merge(self, entry: _Entry) -> None:
        has_room = (
            entry.name in self._merged_by_name or len(self._merged_by_name) < MAX_MERGED_NAMES
        )
        name = entry.name if has_room else OTHER
        merged = self._merged_by_name.setdefault(name, entry)
        if merged is entry:
            entry.pid, entry.name, entry.phase = None, name, None
            return
        merged.processes += entry.processes
        merged.tally.add(entry.tally)
        if merged.cgroup != entry.cgroup:
            merged.cgroup = None

    def rows(self, basis: Basis | None, *, knows_gpu: bool = False) -> tuple[ProcessRow, ...]:
        self.trim(slack=0)
        entries = [
            *self._by_id.items(),
            *((None, entry) for entry in self._merged_by_name.values()),
        ]
        entries.sort(key=lambda item: item[1].tally.cost, reverse=True)
        return tuple(
            ProcessRow(
                process_id,
                entry.pid,
                entry.name,
                entry.cgroup,
                entry.exited,
                entry.processes,
                entry.phase,
                entry.tally.metrics(self._setup, basis, knows_gpu=knows_gpu),
            )
            for process_id, entry in entries
        )
