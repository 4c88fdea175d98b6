"""What cannot be had without BPF, and how that is said."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from jtrace.collect.perf.polls import Detail
from jtrace.collect.perf.unheard import UNREACHED_NOTE
from jtrace.errors import JtraceError, UsageError
from jtrace.kernel.task_usage import read_file
from jtrace.model.settings import Settings
from jtrace.symbols.elf import ElfError, ElfFile
from jtrace.symbols.sdt import read_probes
from jtrace.target.protocol import Target

_MAX_PATH_BYTES = 256


def refuse_what_needs_bpf(settings: Settings) -> None:
    if option := settings.option_that_needs_bpf:
        raise UsageError(f"{option} needs BPF", "leave out --backend perf, and run jtrace as root")


def require_proc(target: Target) -> None:
    """Every figure comes from there, so another's would be taken for the target's, or 0."""
    status = read_file("/proc/self/status")
    if not status or re.search(rb"\nNSpid:\t\d+\t", status):
        raise JtraceError(
            "without BPF, jtrace needs the /proc of its own PID namespace",
            "mount one, as `unshare --mount-proc` does",
        )
    if target.scope.kind == "tree" and _is_hidden(target.scope.pid) and not target.has_ended():
        raise JtraceError(
            f"/proc hides process {target.scope.pid} from this user",
            "trace it as its owner, or run jtrace under sudo",
        )


def _is_hidden(pid: int) -> bool:
    return not read_file(f"/proc/{pid}/stat")


def detail_for(target: Target) -> Detail:
    scope = target.scope
    # A process's switches are known only to itself and to whoever waits for it.
    switches = scope.kind == "launched" or target.channel is not None
    # Only root may read the I/O of the first process, and so of all.
    reads_io = bool(read_file(f"/proc/{'self' if switches else scope.pid or 1}/io"))
    hierarchy = scope.cgroup_hierarchy if scope.kind == "cgroup" else None
    return Detail(switches, reads_io and bool(scope.pid or not os.geteuid()), hierarchy)


def _is_built_on_glibc(fd: int, elf: ElfFile) -> bool:
    loader = elf.section(b".interp")
    return loader is not None and b"/ld-linux" in os.pread(fd, _MAX_PATH_BYTES, loader.offset)


def _changes_identity(fd: int) -> bool:
    status = os.fstat(fd)
    changes_user = status.st_mode & stat.S_ISUID and status.st_uid != os.getuid()
    changes_group = status.st_mode & stat.S_ISGID and status.st_gid != os.getgid()
    return bool(changes_user or changes_group)


def _has_unheard_markers(program: str) -> bool:
    """Whether it has markers, and the preloaded library cannot reach it."""
    with suppress(OSError, ElfError), open(program, "rb") as file:
        elf = ElfFile(file.fileno())
        is_reached = _is_built_on_glibc(file.fileno(), elf) and not _changes_identity(file.fileno())
        return not is_reached and any(probe.provider == "jtrace" for probe in read_probes(elf))
    return False


def limit_notes(target: Target, tree_wide_events: Sequence[str], is_uniform: bool) -> Iterator[str]:
    if not target.channel and not target.notes:  # else those say why
        yield (
            "Without BPF, --no-hold leaves markers unseen."
            if target.scope.kind == "launched"
            else "Without BPF, markers are seen only under `jtrace run` and in a session."
        )
    elif target.channel and target.program and _has_unheard_markers(target.program):
        yield UNREACHED_NOTE
    if not target.scope.pid and _is_hidden(1):
        yield "/proc hides other users' processes, so they have no rows."
    if tree_wide_events:
        yield (
            f"Without BPF, {', '.join(tree_wide_events)} are counted for the target as a whole, "
            "and read just after each phase begins, so a phase's counts are estimates."
        )
    if not is_uniform:
        yield "Without BPF, the package and kind of core that work ran on are estimated."
