"""One look at one process, from outside."""

import time
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from jtrace.collect.perf.amounts import beyond, plus
from jtrace.kernel import task_usage
from jtrace.kernel.cgroups import memberships
from jtrace.kernel.processes import live_thread, thread_ids
from jtrace.kernel.task_usage import FAULTS, NOTHING, Amounts, Stat
from jtrace.model.text import decode_path
from jtrace.model.window import UNKNOWN

# /proc has switches only by thread. With more, they are known at markers and at the end.
_MAX_SUMMED_THREADS = 64


class Detail(NamedTuple):
    """What can be known of a target, and so is worth reading."""

    switches: bool
    storage_io: bool
    cgroup_hierarchy: int | None = None
    """None takes v2, unless the process is at its root there."""


class Poll(NamedTuple):
    time_ns: int
    stat: Stat
    own: Amounts
    reaped: Amounts
    peak_rss_bytes: int
    seccomp_filters: int
    cgroup: str
    threads: dict[int, Amounts | None]
    """Those that were asked for. None for one that is gone."""


def _cgroup(pid: int, hierarchy: int | None) -> str:
    paths = {}
    for number, controllers, path in memberships(pid):
        is_usual = not number or "cpuacct" in controllers
        if is_usual if hierarchy is None else number == hierarchy:
            paths[number] = decode_path(path.removesuffix(" (deleted)"))
    in_order = [paths[number] for number in sorted(paths)]
    return next((path for path in in_order if path != "/"), "/" if paths else UNKNOWN)


def poll(pid: int, cpu_ns: int, detail: Detail, threads: Iterable[int] = ()) -> Poll | None:
    folder = f"/proc/{pid}"
    # First, so that `stat` tells whether a child's could be in it.
    storage = task_usage.storage_io(folder) if detail.storage_io else NOTHING
    if not (stat := task_usage.read_stat(folder)):
        return None
    own, reaped = (cpu_ns, *stat.own[1:]), stat.reaped
    is_mixed = bool(reaped[FAULTS]) and any(storage)
    of_threads = NOTHING
    if (detail.switches or is_mixed) and stat.threads <= _MAX_SUMMED_THREADS:
        living = [pid] if stat.threads == 1 else thread_ids(pid)
        of_threads = reduce(plus, (task_usage.switches_and_io(pid, t) for t in living), NOTHING)
    own = plus(own, of_threads)
    if not is_mixed:
        own = plus(own, beyond(storage, own))
    elif not detail.switches:  # else markers and the end tell it apart exactly
        reaped = plus(reaped, beyond(storage, own))
    # A main thread that has ended shows no memory, and with cgroup v1 no cgroup either.
    thread_id = pid if stat.rss_bytes or stat.threads == 1 else live_thread(pid)
    if thread_id != pid and (alive := task_usage.read_stat(f"{folder}/task/{thread_id}")):
        stat = stat._replace(rss_bytes=alive.rss_bytes, last_cpu=alive.last_cpu)
    status, cgroup = task_usage.read_status(thread_id), _cgroup(thread_id, detail.cgroup_hierarchy)
    by_thread = {thread: task_usage.thread_usage(pid, thread) for thread in threads}
    return Poll(time.monotonic_ns(), stat, own, reaped, *status, cgroup, by_thread)
