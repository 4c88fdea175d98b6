"""The files that code is mapped from: finding the very file, and reading its symbols once."""

import ctypes
import operator
import os
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from weakref import WeakValueDictionary

from jtrace.kernel.code_log import Mapped
from jtrace.kernel.path_handles import Handle
from jtrace.kernel.processes import process_folder
from jtrace.kernel.syscalls import memfd_create
from jtrace.kernel.time_namespaces import kernel_monotonic_ns
from jtrace.symbols.debug_files import build_id, find_debug_file
from jtrace.symbols.elf import ElfError, ElfFile
from jtrace.symbols.function_table import FunctionTable

_REMEMBERED_MODULES = 256
# overlayfs may put its layer's number in the high bits.
_INODE_MASK = 2**32 - 1

Keeper = Callable[[bytes, str | None, Handle, Handle | None], None]
"""Is shown each file that is read: its path, its build id, itself and its debug file."""


class Module:
    """Holds on to its file until the symbols are needed."""

    def __init__(self, handle: Handle, path: bytes) -> None:
        self.handle: Handle | None = handle
        self.path = path
        self.table: FunctionTable | None = None


def _own_vdso() -> FunctionTable | None:
    """All 64-bit processes have the same."""
    with suppress(OSError, ElfError), open("/proc/self/maps") as lines:
        for line in (line for line in lines if line.endswith("[vdso]\n")):
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            with open(memfd_create("vdso"), "wb", 0) as file:
                file.write(ctypes.string_at(start, end - start))
                return FunctionTable(ElfFile(file.fileno()))
    return None


def _candidates(mapped: Mapped, pid: int, roots: Sequence[Handle]) -> Iterator[Handle | None]:
    addresses = f"{mapped.start:x}-{mapped.start + mapped.size:x}"
    yield Handle.of(f"{process_folder(pid)}/map_files/{addresses}")
    for root in roots:
        yield root.inside(mapped.path)


def _is_the_file(status: os.stat_result, mapped: Mapped) -> bool:
    """One that was written since may have other code under the same inode number."""
    now_unix_ns = time.time_ns()
    mapped_unix_ns = mapped.time_ns + now_unix_ns - kernel_monotonic_ns()
    was_rewritten = mapped.time_ns and mapped_unix_ns < status.st_mtime_ns <= now_unix_ns
    return not ((status.st_ino ^ mapped.inode) & _INODE_MASK or was_rewritten)


class Modules:
    def __init__(
        self,
        keep: Keeper | None = None,
        run_slow: Callable[[Callable[[], None]], None] = operator.call,
    ) -> None:
        self._keep = keep
        self._run_slow = run_slow
        self._by_version: WeakValueDictionary[tuple[int, ...], Module] = WeakValueDictionary()
        self._by_inode: WeakValueDictionary[tuple[int, ...], Module] = WeakValueDictionary()
        self._recent: OrderedDict[Module, None] = OrderedDict()
        self.vdso = _own_vdso()

    def find(self, mapped: Mapped, pid: int, roots: Sequence[Handle]) -> Module | None:
        inode = mapped.device, mapped.inode, mapped.generation
        for handle in _candidates(mapped, pid, roots):
            if handle and (status := handle.regular_status()) and _is_the_file(status, mapped):
                version = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
                if (module := self._by_version.get(version)) is None:
                    own = handle.detached(f"{process_folder(pid)}/ns/mnt")
                    module = self._by_version[version] = Module(own, mapped.path)
                self._by_inode[inode] = module
                return module
            if handle and status and status.st_ino == mapped.inode:
                return None
        # It is out of reach, but another process may have shown it. Only a generation proves that.
        return self._by_inode.get(inode) if mapped.generation else None

    def table(self, module: Module, roots: Sequence[Handle]) -> FunctionTable | None:
        if handle := module.handle:
            module.handle = None
            with suppress(OSError, ElfError):
                self._run_slow(partial(self._read, module, handle, roots))
        self._recent[module] = None
        self._recent.move_to_end(module)
        if len(self._recent) > _REMEMBERED_MODULES:
            self._recent.popitem(last=False)
        return module.table

    def _read(self, module: Module, handle: Handle, roots: Sequence[Handle]) -> None:
        with ExitStack() as files:
            elf = ElfFile(files.enter_context(handle.open()).fileno())
            found = None if elf.section(b".symtab") else find_debug_file(elf, module.path, roots)
            debug = ElfFile(files.enter_context(found.open()).fileno()) if found else None
            module.table = FunctionTable(elf, debug)
            if self._keep:
                self._keep(module.path, build_id(elf), handle, found)
