"""What BCC's compiler must be told, so that a probe finds the ledger and needs no headers."""

import ctypes
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from jtrace import ebpf
from jtrace.collect.probes.btf import Btf
from jtrace.collect.probes.sources import Source
from jtrace.ebpf import records

_INCLUDE = Path(__file__).with_name("include")
_HEADER = _INCLUDE / "jtrace_probe.h"
_LEDGER_STRUCTS = ("task_state", "cpu_state", "ledger_state", "account_key", "timeline", "edge")
# The last two arguments, whatever the first may hold.
_MEMBER_USE = re.compile(r"[(,]\s*(\w+)\s*,\s*(\w+)\s*\)")
_STOOD_IN_FOR = (
    "asm/page.h",
    "linux/bpf_common.h",
    "linux/compiler_types.h",
    "linux/kconfig.h",
    "linux/log2.h",
    "linux/ptrace.h",
    "linux/types.h",
    "linux/version.h",
    "uapi/linux/bpf.h",
    "uapi/linux/if_ether.h",
    "uapi/linux/if_packet.h",
    "uapi/linux/ptrace.h",
)


def _kernel_members(text: str, kernel: Btf) -> Iterator[tuple[str, int]]:
    """One that the kernel lacks stays undefined, and the compiler names it."""
    for struct_name, name in set(_MEMBER_USE.findall(text)):
        if member := kernel.members(struct_name).get(name):
            yield f"jtrace_kernel_has__{struct_name}__{name}", member.offset
            if member.size in (1, 2, 4, 8):
                yield f"jtrace_kernel_has_number__{struct_name}__{name}", member.size


def _ledger_layout() -> Iterator[tuple[str, int]]:
    ledger = Btf(os.path.join(os.path.dirname(ebpf.__file__), "ledger.bpf.o"))
    for struct_name in _LEDGER_STRUCTS:
        for name, member in ledger.members(struct_name).items():
            yield f"jtrace_ledger_has__{struct_name}__{name}", member.offset
    yield "jtrace_key_words", ctypes.sizeof(records.AccountKey) // 8
    yield "jtrace_edge_bytes", ctypes.sizeof(records.Edge)
    yield "jtrace_timeline_edges", records.TIMELINE_EDGES


def compiler_flags(source: Source, map_fds: Mapping[str, int], kernel: Btf) -> list[str]:
    definitions = [
        *_kernel_members(source.text + _HEADER.read_text(), kernel),
        *_ledger_layout(),
        *((f"jtrace_fd__{name}", fd) for name, fd in map_fds.items()),
    ]
    return [
        *(f"-D{name}={value}" for name, value in definitions),
        *("-I", str(_INCLUDE), "-include", str(_HEADER), "-iquote", os.path.dirname(source.path)),
        "-Werror=implicit-function-declaration",
    ]


def _wants_installed_headers(source: Source) -> bool:
    included = set(re.findall(r"^\s*#\s*include\s*<(?!bcc/)(.+/.+?)>", source.text, re.MULTILINE))
    modules = f"/lib/modules/{os.uname().release}"
    trees = (os.environ.get("BCC_KERNEL_SOURCE"), f"{modules}/build", f"{modules}/source")
    is_installed = any(os.path.exists(f"{tree}/include/linux/kconfig.h") for tree in trees if tree)
    return is_installed and not included.issubset(_STOOD_IN_FOR)


@contextmanager
def kernel_headers(source: Source) -> Iterator[None]:
    """Gives BCC stand-ins, unless the probe includes more and the real ones are there."""
    if _wants_installed_headers(source):
        yield
        return
    major, minor = re.findall(r"\d+", os.uname().release)[:2]
    version = int(major) << 16 | int(minor) << 8
    stand_in = f"#include <basic_types.h>\n#define LINUX_VERSION_CODE {version}\n"
    with TemporaryDirectory(prefix="jtrace-headers-") as tree:
        for name in _STOOD_IN_FOR:
            path = Path(tree, "include", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(stand_in)
        os.environ["BCC_KERNEL_SOURCE"] = tree
        yield
