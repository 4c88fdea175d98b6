"""A thread that finds markers in the code that the target loads, and gets probes onto them."""

import os
import select
import signal
import threading
import time
from collections import deque
from contextlib import closing, suppress

from jtrace.collect.bpf.current_phases import inject_phases_under_way
from jtrace.collect.bpf.given_zones import GivenZones
from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.marker_links import MarkerLinker
from jtrace.collect.bpf.names import PhaseNames
from jtrace.collect.bpf.probed_files import FileId, ProbedFiles, file_id
from jtrace.ebpf.records import CodeEvent, EventKind
from jtrace.kernel.leases import LEASE_SIGNAL
from jtrace.kernel.libbpf import RingBuffer
from jtrace.kernel.own_process import CAP_SYS_PTRACE, has_capability
from jtrace.kernel.path_handles import Handle
from jtrace.kernel.processes import CodeFile, mapped_code
from jtrace.kernel.signals import SignalFile
from jtrace.model.settings import Settings, ZoneMode
from jtrace.target.hold import HOLD_LIMIT_S
from jtrace.target.protocol import Target

# After a look at new code, the next waits this long, so that a storm of execs stays cheap.
_REST_S = 0.02
_START_WAIT_S = 30.0
_LAST_LOOK_WAIT_S = 1.0
_STOP_WAIT_S = 10.0
_OWN_PROGRAMS_NOTE = "Without CAP_SYS_PTRACE, markers in other users' programs are not seen."


def _seen_by(process: int | str, path: bytes) -> Handle | None:
    """No link leads out of that process's root."""
    try:
        root, folder = (os.fsencode(os.readlink(f"/proc/{process}/{n}")) for n in ("root", "cwd"))
    except OSError:
        return None
    handle = Handle.of(f"/proc/{process}/root")
    return handle and handle.inside(os.path.join(b"/", folder.removeprefix(root), path))


def _first_files(settings: Settings, target: Target) -> list[str]:
    """Probed before a command starts, so that an unsafe zone is refused in time."""
    if not target.program:
        return []
    libraries = (zone.library or "" for zone in settings.function_zones)
    return [target.program, *(library for library in libraries if "/" in library)]


class MarkerWatcher:
    """Returns once the markers of the processes that are already in the target are live.

    With a delay, it returns at once, and looks at them that much later.
    """

    def __init__(
        self,
        linker: MarkerLinker,
        ledger: Ledger,
        names: PhaseNames,
        given_zones: GivenZones,
        settings: Settings,
        target: Target,
        *,
        zones: ZoneMode,
        start_ns: int,
    ) -> None:
        self._hold = hold = target.hold
        self._first_files = _first_files(settings, target)
        self._given_zones = given_zones
        self._ledger, self._names, self._scope = ledger, names, target.scope
        self._start_ns = start_ns
        self._process_by_pid: dict[int, int] = {}
        delay_s = 0.8 if settings.is_watched and target.scope.kind == "all" else 0
        self._delay_s = delay_s
        self._zones_pid: int | None = None
        self._demand_fd = os.eventfd(0)
        self._notes: deque[str] = deque(maxlen=1000)
        if not (hold or has_capability(CAP_SYS_PTRACE)):
            self._notes.append(_OWN_PROGRAMS_NOTE)
        self._files = ProbedFiles(linker, given_zones, self._notes.append, zones=zones)
        self._code_events = RingBuffer(ledger.object.map("code_events"))
        self._late: dict[FileId, tuple[str, float]] = {}
        self._late_lock = threading.Lock()
        self._stop_fd = os.eventfd(0)
        self._is_live = threading.Event()
        self._has_stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="jtrace-markers", daemon=True)
        self._thread.start()
        self._is_live.wait(0 if delay_s else _START_WAIT_S)

    @property
    def is_live(self) -> bool:
        return self._is_live.is_set()

    def demand_zones(self, pid: int | None) -> None:
        self._zones_pid = pid
        os.eventfd_write(self._demand_fd, 1)

    def _probe_first_code(self) -> None:
        for path in self._first_files:
            self._probe_handle(Handle.of(path))
        poller = select.poll()
        poller.register(self._stop_fd, select.POLLIN)
        if poller.poll(1000 * self._delay_s):
            return
        pids_by_file = self._probe_new_code()
        offsets = self._files.phase_record_offsets()
        found = {
            pid: self._process_by_pid[pid]
            for file, pids in pids_by_file.items()
            if file.inode in offsets and self._scope.kind != "launched"
            for pid in pids
        }
        self._notes += inject_phases_under_way(
            self._ledger, self._names, found, offsets, self._scope.pid, self._start_ns
        )

    def _run(self) -> None:
        try:
            with closing(SignalFile([LEASE_SIGNAL])) as lease_breaks, closing(self._files):
                self._probe_first_code()
                self._is_live.set()
                self._watch(lease_breaks)
                if not self._delay_s:
                    self._probe_new_code()  # too late for their markers, but not for a note
                self._has_stopped.set()
        except Exception as error:  # the trace goes on, and says what it lacks
            self._notes.append(f"Markers stopped being followed: {error}.")
        finally:
            if self._hold:
                self._hold.close()
            self._is_live.set()
            self._has_stopped.set()

    def _watch(self, lease_breaks: SignalFile) -> None:
        poller = select.poll()
        for fd in (
            self._stop_fd,
            self._demand_fd,
            lease_breaks.fileno(),
            *([self._hold.fileno()] if self._hold else []),
        ):
            poller.register(fd, select.POLLIN)
        rested_at = 0.0
        while True:
            rest_s = rested_at - time.monotonic()
            poller.register(self._code_events, 0 if rest_s > 0 else select.POLLIN)
            is_waiting = self._files.resume_after_writers() or rest_s > 0
            ready = dict(poller.poll(1000 * max(rest_s, _REST_S / 2) if is_waiting else None))
            if signals := lease_breaks.take():
                self._files.make_way_for_writers()
                if not all(each.from_kernel for each in signals):  # a view redraws after `fg`
                    signal.pthread_kill(threading.main_thread().ident or 0, LEASE_SIGNAL)
            self._serve_held_processes()
            if self._code_events.fileno() in ready:
                self._probe_new_code()
                rested_at = time.monotonic() + _REST_S
            if self._demand_fd in ready:
                os.eventfd_read(self._demand_fd)
                self._files.demand_zones(self._zones_pid)
            if self._stop_fd in ready:
                return

    def _serve_held_processes(self) -> None:
        for request in self._hold.requests() if self._hold else ():
            with closing(request), suppress(OSError):  # one bad file must not cost the others
                path = self._files.probe(request.file_fd)
                key = file_id(os.fstat(request.file_fd))
                with self._late_lock:
                    if request.is_still_held():
                        self._late.pop(key, None)
                    elif path:
                        self._late[key] = path, time.monotonic()

    def _probe_new_code(self) -> dict[CodeFile, list[int]]:
        """Returns the files that it came across, with the PIDs that have them loaded."""
        pids = set()
        for record in self._code_events.take():
            event = CodeEvent.from_buffer_copy(record)
            if event.kind != EventKind.EVENT_FORKED:
                pids.add(event.pid)
                if not self.is_live:
                    self._process_by_pid[event.pid] = event.process
        pids_by_file: dict[CodeFile, list[int]] = {}
        for pid in pids:
            for file, path in mapped_code(pid):
                if file in pids_by_file or self._probe_mapped(pid, file, path):
                    pids_by_file.setdefault(file, []).append(pid)
        return pids_by_file

    def _probe_mapped(self, pid: int, file: CodeFile, link: str) -> bool:
        if handle := Handle.of(link):
            return self._probe_handle(handle)
        # That link takes CAP_SYS_ADMIN.
        return self._probe_handle(_seen_by(pid, file.path.lstrip()), file.inode)

    def _probe_handle(self, handle: Handle | None, inode: int | None = None) -> bool:
        """Returns whether it is the file."""
        status = handle and handle.regular_status()
        if not (handle and status and inode in (None, status.st_ino)):
            return False
        if self._files.is_known(status):
            return True
        try:
            with handle.open() as file:
                path = self._files.probe(file.fileno())
        except OSError:
            return False
        if path and self._is_live.is_set():
            with self._late_lock:
                self._late[file_id(status)] = path, time.monotonic()
        return True

    def take_notes(self, *, is_last: bool) -> list[str]:
        """A file that seems to be probed late may yet turn out to be held, so its note waits."""
        if is_last:
            os.eventfd_write(self._stop_fd, 1)
            self._has_stopped.wait(_LAST_LOOK_WAIT_S)
        settled_at = time.monotonic() - (HOLD_LIMIT_S if self._hold and not is_last else 0)
        with self._late_lock:
            keys = [key for key, (_, probed_at) in self._late.items() if probed_at <= settled_at]
            paths = [self._late.pop(key)[0] for key in keys]
        why = (
            "it could not be held at load (as when it is static, setuid or in a sandbox)"
            if self._hold
            else "only `jtrace run` can hold a program at load"
        )
        notes = [f"Markers in the first 100 ms of {path} may be missing: {why}." for path in paths]
        if is_last:
            notes += (f"{refusal}." for refusal in self._given_zones.refusals)
            notes += self._given_zones.notes_on_missing()
        return notes + [self._notes.popleft() for _ in range(len(self._notes))]

    def close(self) -> None:
        os.eventfd_write(self._stop_fd, 1)
        self._thread.join(_STOP_WAIT_S)
        if not self._thread.is_alive():  # else it is stuck on a file system that does not answer
            self._code_events.close()
            os.close(self._stop_fd)
            os.close(self._demand_fd)
