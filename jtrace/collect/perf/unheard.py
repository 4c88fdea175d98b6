"""The notes about markers that cannot reach a tracer without BPF."""

import re
from collections.abc import Iterator

from jtrace.kernel.processes import process_folder
from jtrace.target.channel import Channel, Unheard

_LIBRARY_NAME = re.compile(rb"/preload(-[0-9a-f]{8})?\.so")
_REMEDY = "Run jtrace under sudo to see them."
SANDBOX_NOTE = (
    "Without BPF, markers are not seen in code that is loaded under a seccomp filter which jtrace "
    f"does not have, and some was. {_REMEDY}"
)
_SANDBOXED_MARKERS_NOTE = (
    "Without BPF, some markers were not seen, as their program's seccomp filter might have killed "
    f"it for reading their clocks. {_REMEDY}"
)
_MEMORY_NOTE = (
    "Without BPF, markers are not seen in a program whose `ulimit -v` or `ulimit -l` leaves no "
    f"room for jtrace's shared memory, and one ran. {_REMEDY}"
)
UNREACHED_NOTE = (
    "Without BPF, markers are not seen in a program that cannot load jtrace's library, and one "
    "ran. Such a program is static, setuid, 32-bit or not built on glibc; or it runs in a chroot, "
    f"in another IPC namespace, as another user or without jtrace's variables. {_REMEDY}"
)
SESSION_CHILDREN_NOTE = (
    "Without BPF, markers are not seen in the programs that a session starts. Their work follows "
    "their parent's phase."
)
_FOREIGN_NOTE = (
    "Without BPF, markers are not seen unless they come from jtrace.h or Python, and a file with "
    f"others was loaded. {_REMEDY}"
)
_STRANGERS_NOTE = f"Without BPF, markers in another PID namespace are not seen. {_REMEDY}"

_NOTES = {
    Unheard.SANDBOXED_LOADS: SANDBOX_NOTE,
    Unheard.SANDBOXED_MARKERS: _SANDBOXED_MARKERS_NOTE,
    Unheard.SHORT_OF_MEMORY: _MEMORY_NOTE,
    Unheard.UNREACHED_PROGRAMS: UNREACHED_NOTE,
    Unheard.FOREIGN_MARKER_FILES: _FOREIGN_NOTE,
}


def unheard_notes(channel: Channel) -> Iterator[str]:
    """For what the preloaded library has counted so far."""
    yield from (note for cause, note in _NOTES.items() if channel.unheard(cause))
    if channel.strangers:
        yield _STRANGERS_NOTE


def lacks_library(pid: int) -> bool:
    """Whether the process has glibc and not the preloaded library, which is mapped before it."""
    try:
        with open(f"{process_folder(pid)}/maps", "rb") as file:
            maps = file.read()
    except OSError:
        return False
    return b"/libc.so.6" in maps and not _LIBRARY_NAME.search(maps)
