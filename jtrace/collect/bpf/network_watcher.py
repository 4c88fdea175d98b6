"""A thread that reads the network namespaces of the target's processes, up to their very end.

A namespace's counters die with it. So it is held open while the target is in it, and let go as
soon as it has been read for the last time, since its interfaces cannot go away before that.
"""

import os
import resource
import select
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

from jtrace.ebpf.records import NetworkEvent
from jtrace.kernel.bpf_syscall import Map
from jtrace.kernel.libbpf import RingBuffer
from jtrace.kernel.networks import Links, LinkSocket, named_networks
from jtrace.kernel.processes import owner_of, process_folder

_MAX_HELD = 1024
_MAX_NAMED = 32
_REST_S = 0.005
SHORTEST_GAP_S, _LONGEST_GAP_S = 0.1, 2.0
# A socket goes on sending what it holds after its process has gone.
_QUIET_S = 0.02
_LONGEST_LINGER_S = 1.0


class Reading(NamedTuple):
    network: bytes
    links: Links
    cgroups: tuple[frozenset[int], ...] = ()
    """Those in it at the previous reading, and at this one. A baseline has none."""
    read_at: float = 0.0
    is_late: bool = False
    """A baseline that was taken when the target was already there."""
    is_empty: bool = False
    is_final: bool = False


class Missed(NamedTuple):
    error: OSError | None
    """None if the namespace was already gone."""


class _Network:
    def __init__(self) -> None:
        self.socket: LinkSocket | None = None
        self.is_out_of_reach = False
        self.uid = 0
        self.cgroup_by_pid: dict[int, int] = {}
        self.cgroups_that_left: set[int] = set()
        self.cgroups: frozenset[int] = frozenset()
        self.links: Links = ()
        self.read_at = 0.0

    def present_cgroups(self) -> frozenset[int]:
        return frozenset(self.cgroups_that_left.union(self.cgroup_by_pid.values()))


class NetworkWatcher:
    """`deliver` is called in its thread, and gets an event once all that was asked for is done."""

    def __init__(
        self, events: Map, deliver: Callable[[Reading | Missed | threading.Event], None]
    ) -> None:
        self._map = events
        self._events: RingBuffer | None = None
        """Mapped at the first event, which most traces never have."""
        self._deliver = deliver
        self._networks: dict[int, _Network] = {}
        self._network_by_pid: dict[int, int] = {}
        self._empty_since: dict[int, float] = {}
        self._named_baselines: dict[bytes, Links] = {}
        self._max_held = min(_MAX_HELD, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        self._due_at = time.monotonic() + _LONGEST_GAP_S
        self._asked_for, self._gap_s = 0.0, _LONGEST_GAP_S
        self._restarted: threading.Event | None = None
        self._finished: threading.Event | None = None
        self._has_begun = False
        self._wake_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._held_by_fd: dict[int, int] = {}
        self._poller = select.epoll()
        for fd in (self._wake_fd, events.fd):
            self._poller.register(fd, select.EPOLLIN)
        self._rested_at = 0.0
        self._thread = threading.Thread(target=self._run, name="jtrace-networks", daemon=True)
        self._thread.start()

    def read_at(self, time_s: float) -> None:
        """The thread expects an even pace, and is woken only if it would be late."""
        self._gap_s, self._asked_for = min(time_s - self._asked_for, _LONGEST_GAP_S), time_s
        expected_at, self._due_at = self._due_at, min(time_s, time.monotonic() + _LONGEST_GAP_S)
        if self._due_at < expected_at - _REST_S:
            os.eventfd_write(self._wake_fd, 1)

    def restart(self, timeout_s: float) -> None:
        """Counting begins now."""
        self._restarted = restarted = threading.Event()
        os.eventfd_write(self._wake_fd, 1)
        restarted.wait(timeout_s)

    def finish(self) -> threading.Event:
        self._finished = self._finished or threading.Event()
        os.eventfd_write(self._wake_fd, 1)
        return self._finished

    def _run(self) -> None:
        try:
            while not self._finished:
                self._turn(self._wait())
            self._turn(set(self._networks))
            while self._empty_since:
                time.sleep(_QUIET_S)
                self._read_lingering()
        except Exception as error:  # the trace goes on, and says what it lacks
            self._deliver(Missed(error if isinstance(error, OSError) else OSError(repr(error))))
        finally:
            for number in list(self._networks):
                self._release(number)
            self._deliver(self.finish())

    def _wait(self) -> set[int]:
        """Returns the namespaces whose interfaces have changed."""
        if (rest_s := self._rested_at - time.monotonic()) > 0:
            time.sleep(rest_s)
        wait_s = max(0.0, self._due_at - time.monotonic())
        ready = self._poller.poll(min(wait_s, _QUIET_S) if self._empty_since else wait_s)
        with suppress(BlockingIOError):
            os.eventfd_read(self._wake_fd)
        return {self._held_by_fd[fd] for fd, _ in ready if fd in self._held_by_fd}

    def _turn(self, wanted: set[int]) -> None:
        restarted, self._restarted = self._restarted, None
        now = time.monotonic()
        if is_due := bool(restarted) or now >= self._due_at:
            self._due_at = max(min(self._due_at, now) + self._gap_s, now + SHORTEST_GAP_S)
            self._gap_s = _LONGEST_GAP_S
            wanted |= self._networks.keys()
            self._forget_the_dead()
        for number in wanted | self._take_events():
            self._read(number, is_baseline=bool(restarted))
        self._read_lingering()
        if is_due:
            self._read_named()
        if restarted:
            self._has_begun = True
            restarted.set()

    def _leave(self, pid: int, next_network: int = 0) -> int:
        if number := self._network_by_pid.pop(pid, 0):
            cgroup = self._networks[number].cgroup_by_pid.pop(pid)
            if number != next_network:
                self._networks[number].cgroups_that_left.add(cgroup)
        return number

    def _records(self) -> list[bytes]:
        if not self._events and self._map.fd in dict(self._poller.poll(0)):
            self._events = RingBuffer(self._map)
        return self._events.take() if self._events else []

    def _take_events(self) -> set[int]:
        """Returns the namespaces that should be read at once."""
        touched = set()
        for event in map(NetworkEvent.from_buffer_copy, self._records()):
            touched |= {self._leave(event.pid, event.network), event.network}
            if event.network:
                self._network_by_pid[event.pid] = event.network
                network = self._networks.setdefault(event.network, _Network())
                network.cgroup_by_pid[event.pid] = event.cgroup
        changed = set(filter(self._has_other_cgroups, touched - {0}))
        if touched and not changed:  # a storm of forks in a container comes in batches
            self._rested_at = time.monotonic() + _REST_S
        return changed

    def _has_other_cgroups(self, number: int) -> bool:
        cgroups = frozenset(self._networks[number].cgroup_by_pid.values())
        return (
            not cgroups or number in self._empty_since or cgroups != self._networks[number].cgroups
        )

    def _forget_the_dead(self) -> None:
        """The news of an exit can be lost, and must not keep a namespace alive."""
        for network in self._networks.values():
            for pid in list(network.cgroup_by_pid):
                if os.path.exists(f"/proc/{pid}"):
                    break
                self._leave(pid)

    def _open(self, number: int, network: _Network) -> LinkSocket | None:
        if len(self._held_by_fd) >= self._max_held:
            raise OSError(f"only {self._max_held:,} are read at once")
        for pid in network.cgroup_by_pid:
            with suppress(FileNotFoundError, ProcessLookupError):
                network.uid = owner_of(pid) or 0
                self._require_share(network.uid)
                return LinkSocket(f"{process_folder(pid)}/ns/net", number)
        with suppress(FileNotFoundError, ProcessLookupError):
            return LinkSocket(named_networks().get(number, ""), number)
        return None

    def _require_share(self, uid: int) -> None:
        """Any user can make namespaces, so none but root may hold more of them than are free."""
        held = sum(self._networks[number].uid == uid for number in self._held_by_fd.values())
        if uid and held >= self._max_held - len(self._held_by_fd):
            raise OSError(f"user {uid} has too many of them")

    def _hold(self, number: int, network: _Network) -> None:
        try:
            network.socket = socket = self._open(number, network)
        except OSError as error:
            network.is_out_of_reach = True
            self._deliver(Missed(error))
            return
        if socket is None:
            if not network.cgroup_by_pid:  # else they are exiting, or a child is still to come
                self._deliver(Missed(None))
            return
        self._held_by_fd[socket.fileno()] = number
        self._poller.register(socket, select.EPOLLIN)
        if (links := self._named_baselines.pop(socket.cookie, None)) is not None:
            self._deliver(Reading(socket.cookie, links))
        else:
            self._deliver(Reading(socket.cookie, socket.links(), is_late=self._has_begun))

    def _read(self, number: int, *, is_baseline: bool = False) -> None:
        network = self._networks[number]
        if not (network.socket or network.is_out_of_reach):
            self._hold(number, network)
        is_empty = not network.cgroup_by_pid
        earlier, present = network.cgroups, network.present_cgroups()
        network.cgroups = frozenset(network.cgroup_by_pid.values()) or present or earlier
        network.cgroups_that_left.clear()
        if not network.socket:
            if is_empty:
                self._release(number)
            return
        links, now = network.socket.links(), time.monotonic()
        is_final = False
        empty_since = self._empty_since.pop(number, None)
        if is_empty and empty_since:
            is_quiet = links == network.links and now - network.read_at >= _QUIET_S
            is_final = is_quiet or now - empty_since > _LONGEST_LINGER_S
        is_final |= is_empty and not links
        cgroups = () if is_baseline else (earlier, present)
        reading = Reading(network.socket.cookie, links, cgroups, now)
        self._deliver(reading._replace(is_empty=is_empty, is_final=is_final))
        network.links, network.read_at = links, now
        if is_final:
            if number in named_networks():
                self._named_baselines[network.socket.cookie] = links
            self._release(number)
        elif is_empty:
            self._empty_since[number] = empty_since or now

    def _read_lingering(self) -> None:
        for number in list(self._empty_since):
            if time.monotonic() - self._networks[number].read_at >= _QUIET_S:
                self._read(number)

    def _read_named(self) -> None:
        """The target may enter one of these, and be done before it is seen there."""
        baselines = {}
        unheld = (each for each in named_networks().items() if each[0] not in self._networks)
        for number, path in islice(unheld, _MAX_NAMED):
            with suppress(OSError), closing(LinkSocket(path, number)) as socket:
                baselines[socket.cookie] = socket.links()
        # If the target has just entered one, its older baseline is the right one.
        for number in self._take_events():
            self._read(number)
        self._named_baselines = baselines

    def _release(self, number: int) -> None:
        if socket := self._networks.pop(number).socket:
            del self._held_by_fd[socket.fileno()]
            self._poller.unregister(socket)
            socket.close()

    def close(self, timeout_s: float) -> None:
        self.finish()
        self._thread.join(timeout_s)
        if not self._thread.is_alive():  # else it waits for the kernel's lock on interfaces
            if self._events:
                self._events.close()
            self._poller.close()
            os.close(self._wake_fd)
