"""From a sampled stack's addresses to its frames."""

import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

from jtrace.collect.stacks.sampler import RawStack
from jtrace.ebpf.stack_records import MAX_DEPTH, StackHead
from jtrace.kernel.files import read_text
from jtrace.kernel.path_handles import Handle
from jtrace.kernel.processes import process_folder
from jtrace.kernel.time_namespaces import kernel_boottime_ns
from jtrace.model.stacks import CUT_SHORT, JIT, TOO_DEEP, UNMAPPED, Frame, unnamed
from jtrace.model.text import decode_name
from jtrace.symbols.address_spaces import AddressSpace, AddressSpaces, Region
from jtrace.symbols.demangle import demangle
from jtrace.symbols.kernel_symbols import KernelSymbols
from jtrace.symbols.modules import Modules
from jtrace.symbols.perf_maps import PerfMap

_MAX_REMEMBERED = 100_000
_MAX_SETTINGS_BYTES = 2**20
_LATE_MAP_FLAG = b"+DumpPerfMapAtExit"
_FIRST_FUNCTIONS = re.compile(
    r"_start|main|__libc_start_\w+|start_thread|thread_start|_*clone3?|__start_context"
    r"|runtime\.(goexit|rt0_go|mstart|mcall|morestack|systemstack).*"
)
_C_LIBRARY = re.compile(r"lib(c|pthread)[.-]")
_LOADER = re.compile(r"ld[.-]")
# Chance seldom makes this many return addresses in a row.
_CONVINCING_DEPTH = 4


class LateFrame(NamedTuple):
    """In code that its process will name only as it exits."""

    perf_map: PerfMap
    address: int

    def frame(self) -> Frame:
        return _generated(self.perf_map.name_at(self.address))


Frames = tuple[Frame | LateFrame, ...]


def _generated(name: str | None) -> Frame:
    return Frame(name, JIT) if name else unnamed(JIT)


def _is_whole(frames: Frames) -> bool:
    """Whether the walk got as far as the code that starts programs and threads."""
    root = frames[0]
    if isinstance(root, LateFrame):
        return False
    if _FIRST_FUNCTIONS.fullmatch(root.name) or _LOADER.match(root.module):
        return True
    if root != unnamed(root.module) or root.module == JIT:
        return False
    if _C_LIBRARY.match(root.module):
        return any(isinstance(f, LateFrame) or f.module != root.module for f in frames)
    return len(frames) >= _CONVINCING_DEPTH


def _writes_map_at_exit(pid: int) -> bool:
    for name in ("cmdline", "environ"):
        with suppress(OSError), open(f"{process_folder(pid)}/{name}", "rb") as file:
            if _LATE_MAP_FLAG in file.read(_MAX_SETTINGS_BYTES):
                return True
    return False


def _boot_unix_ns() -> int:
    return time.time_ns() - kernel_boottime_ns()


class Namer:
    def __init__(self, spaces: AddressSpaces, modules: Modules, kernel: KernelSymbols) -> None:
        self._spaces = spaces
        self._modules = modules
        self._kernel = kernel
        self._own_root = Handle.of("/")
        self._first_boot_unix_ns = _boot_unix_ns()
        limit = read_text("/proc/sys/kernel/perf_event_max_stack")
        self._deepest_bytes = 8 * min(MAX_DEPTH, int(limit or MAX_DEPTH))
        self._kernel_stacks: dict[bytes, tuple[Frame, ...]] = {}
        self._kernel_frames: dict[int, Frame] = {}
        self._callers: dict[tuple[int, bytes], Frames] = {}
        self._frames: dict[tuple[int, int], Frame | LateFrame | None] = {}
        self._held_versions: set[int] = set()
        self._refreshed: set[PerfMap] = set()

    def begin_round(self) -> None:
        self._refreshed.clear()
        for cache in (self._kernel_stacks, self._kernel_frames, self._callers, self._frames):
            if len(cache) > _MAX_REMEMBERED:
                cache.clear()
        if len(self._held_versions) > _MAX_REMEMBERED:
            self._held_versions.clear()

    def hold_files(self, head: StackHead) -> AddressSpace:
        """Quick, and urgent: the process may soon be gone, and its container or its files too."""
        space = self._spaces.at(head.pid, head.time_ns)
        if space.version in self._held_versions:
            return space
        self._held_versions.add(space.version)
        if not space.roots:
            root = Handle.of(f"{process_folder(head.pid)}/root") or Handle.of(
                f"{process_folder(space.parent_pid)}/root"
            )
            space.roots = list(filter(None, (root, self._own_root)))
            # A map may have been written before the clock was set forward.
            born_ns = head.born_boot_ns + min(self._first_boot_unix_ns, _boot_unix_ns())
            # Under its container's PID, this machine's /tmp may hold a stranger's map.
            home = root or (self._own_root if head.own_pid == head.pid else None)
            space.perf_map = PerfMap(home and home.inside(b"/tmp"), head.own_pid, head.uid, born_ns)
        for region in space.regions:
            self._seek_file(space, region)
        return space

    def _seek_file(self, space: AddressSpace, region: Region) -> None:
        if region.is_file and not region.was_sought:
            region.module = self._modules.find(region.mapped, space.pid, space.roots)
            region.was_sought = True
            if space.perf_map and region.mapped.path.endswith(b"/libjvm.so"):
                space.perf_map.comes_at_exit = _writes_map_at_exit(space.pid)

    def _generated_frame(self, space: AddressSpace, address: int) -> Frame | LateFrame:
        own, parent = space.perf_map, space.forked_from
        if own and own.comes_at_exit:
            return LateFrame(own, address)
        # A forked child still runs code that its parent named.
        maps = filter(None, (own, parent.perf_map if parent else None))
        return _generated(next(filter(None, (each.name_at(address) for each in maps)), None))

    def _frame_in(self, space: AddressSpace, region: Region, address: int) -> Frame | LateFrame:
        mapped = region.mapped
        if region.is_file:
            self._seek_file(space, region)
            table = region.module and self._modules.table(region.module, space.roots)
        elif mapped.path == b"[vdso]":
            table = self._modules.vdso if address >= 2**32 else None
        elif mapped.path.startswith((b"[uprobes", b"[vsyscall")):
            table = None
        else:
            return self._generated_frame(space, address)
        module = decode_name(os.path.basename(mapped.path).removesuffix(b" (deleted)"))
        symbol = table.symbol_at(address - mapped.start + mapped.file_offset) if table else None
        return Frame(demangle(symbol), module) if symbol else unnamed(module)

    def _frame(self, space: AddressSpace, address: int, time_ns: int) -> Frame | LateFrame | None:
        key = space.version, address
        is_settled = space.is_settled_at(time_ns)
        if is_settled and key in self._frames:
            return self._frames[key]
        region = space.region_at(address, time_ns)
        frame = self._frame_in(space, region, address) if region else None
        if is_settled:
            self._frames[key] = frame
        return frame

    def _caller_frames(self, space: AddressSpace, addresses: bytes, time_ns: int) -> Frames:
        key = space.version, addresses
        is_settled = space.is_settled_at(time_ns)
        if is_settled and key in self._callers:
            return self._callers[key]
        frames = []
        for address in memoryview(addresses).cast("Q"):
            # A call may be its function's last instruction. Past a bad address, all are chance.
            if (frame := self._frame(space, address - 1, time_ns)) is None:
                break
            frames.append(frame)
        callers = tuple(reversed(frames))
        if is_settled:
            self._callers[key] = callers
        return callers

    def _user_frames(self, stack: RawStack) -> Frames:
        space, time_ns = self.hold_files(stack.head), stack.head.time_ns
        if space.perf_map and space.perf_map not in self._refreshed:
            self._refreshed.add(space.perf_map)
            if space.perf_map.refresh():
                space.note_change()
        leaf = self._frame(space, int.from_bytes(stack.user[:8], "little"), time_ns)
        if leaf is None:
            return (UNMAPPED,)
        frames = (*self._caller_frames(space, stack.user[8:], time_ns), leaf)
        if _is_whole(frames):
            return frames
        return (TOO_DEEP if 8 * len(frames) >= self._deepest_bytes else CUT_SHORT, *frames)

    def _kernel_frame(self, address: int) -> Frame:
        if (frame := self._kernel_frames.get(address)) is None:
            frame = self._kernel_frames[address] = self._kernel.frame(address)
        return frame

    def frames(self, stack: RawStack) -> Frames:
        """From the root."""
        if (kernel := self._kernel_stacks.get(stack.kernel)) is None:
            addresses = enumerate(memoryview(stack.kernel).cast("Q"))
            kernel = tuple(self._kernel_frame(at - bool(depth)) for depth, at in addresses)[::-1]
            self._kernel_stacks[stack.kernel] = kernel
        return (*(self._user_frames(stack) if stack.user else ()), *kernel) or (UNMAPPED,)
