"""The part of libbpf 1.x that loads, relocates and attaches a compiled object."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from jtrace.errors import JtraceError
from jtrace.kernel.bpf_syscall import Map, ProbePoint
from jtrace.kernel.files import read_text

SONAME = "libbpf.so.1"
DEBUG_VARIABLE = "JTRACE_DEBUG"

_RING_CALLBACK = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)
_MAX_RECORDS_PER_READ = 20_000

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "libbpf_set_print": (c_void_p, c_void_p),
    "libbpf_version_string": (c_char_p,),
    "libbpf_num_possible_cpus": (c_int,),
    "bpf_object__open_mem": (c_void_p, c_char_p, c_size_t, c_void_p),
    "bpf_object__load": (c_int, c_void_p),
    "bpf_object__close": (None, c_void_p),
    "bpf_object__find_map_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_object__find_program_by_name": (c_void_p, c_void_p, c_char_p),
    "bpf_map__fd": (c_int, c_void_p),
    "bpf_map__reuse_fd": (c_int, c_void_p, c_int),
    "bpf_map__key_size": (c_uint32, c_void_p),
    "bpf_map__value_size": (c_uint32, c_void_p),
    "bpf_map__set_value_size": (c_int, c_void_p, c_uint32),
    "bpf_map__set_max_entries": (c_int, c_void_p, c_uint32),
    "bpf_map__set_initial_value": (c_int, c_void_p, c_char_p, c_size_t),
    "bpf_program__fd": (c_int, c_void_p),
    "bpf_program__set_autoload": (c_int, c_void_p, c_bool),
    "bpf_program__set_expected_attach_type": (c_int, c_void_p, c_int),
    "bpf_program__attach": (c_void_p, c_void_p),
    "bpf_program__attach_uprobe_opts": (c_void_p, c_void_p, c_int, c_char_p, c_size_t, c_void_p),
    "bpf_link__fd": (c_int, c_void_p),
    "bpf_link__destroy": (c_int, c_void_p),
    "bpf_iter_create": (c_int, c_int),
    "ring_buffer__new": (c_void_p, c_int, _RING_CALLBACK, c_void_p, c_void_p),
    "ring_buffer__consume": (c_int, c_void_p),
    "ring_buffer__free": (None, c_void_p),
}


class _OpenOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("object_name", c_char_p))


class _UprobeOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("semaphore_offset", c_size_t),
        ("cookie", c_uint64),
        ("at_return", c_bool),
    )


def _how_to_install() -> str:
    # Distributions that are built on Ubuntu have this line too.
    if "UBUNTU_CODENAME=jammy" in (read_text("/etc/os-release") or ""):
        return (
            "build it, as Ubuntu 22.04 packages only 0.5: apt install build-essential git "
            "libelf-dev pkg-config && git clone -b v1.1.2 https://github.com/libbpf/libbpf && "
            "make -C libbpf/src install PREFIX=/usr/local LIBSUBDIR=lib && ldconfig"
        )
    return "install it: apt install libbpf1, dnf install libbpf or pacman -S libbpf"


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(SONAME, use_errno=True)
    except OSError as error:
        raise JtraceError(f"libbpf 1.x cannot be loaded ({error})", _how_to_install()) from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    if not os.environ.get(DEBUG_VARIABLE):
        library.libbpf_set_print(None)
    return library


def _call(name: str, *arguments: object) -> int:
    result: int | None = getattr(_library(), name)(*arguments)
    if result is None or result < 0:
        code = ctypes.get_errno() if result is None else -result
        raise OSError(code, os.strerror(code))
    return result


def version() -> str:
    return str(_library().libbpf_version_string().decode())


def possible_cpus() -> int:
    return _call("libbpf_num_possible_cpus")


class Link:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def fileno(self) -> int:
        return _call("bpf_link__fd", self._handle)

    def close(self) -> None:
        _library().bpf_link__destroy(self._handle)


class Program:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    @property
    def fd(self) -> int:
        return _call("bpf_program__fd", self._handle)

    def skip(self) -> None:
        _call("bpf_program__set_autoload", self._handle, False)

    def expect_attach_type(self, attach_type: int) -> None:
        _call("bpf_program__set_expected_attach_type", self._handle, attach_type)

    def attach(self) -> Link:
        return Link(_call("bpf_program__attach", self._handle))

    def attach_uprobe(
        self, path: str, point: ProbePoint, *, at_return: bool = False, pid: int = 0
    ) -> Link:
        """PID 0 is every process that runs the file."""
        options = _UprobeOptions(ctypes.sizeof(_UprobeOptions), *point[1:], at_return)
        arguments = (
            self._handle,
            pid or -1,
            os.fsencode(path),
            point.file_offset,
            ctypes.byref(options),
        )
        return Link(_call("bpf_program__attach_uprobe_opts", *arguments))

    def iterate(self) -> bytes:
        """Runs an iterator program over all its objects. Returns what it writes."""
        link, written = self.attach(), bytearray()
        try:
            with open(_call("bpf_iter_create", link.fileno()), "rb", buffering=0) as output:
                # EAGAIN, here None, only says that many objects went by without output.
                while (part := output.read(32768)) != b"":
                    written += part or b""
        finally:
            link.close()
        return bytes(written)


class BpfObject:
    """Open, adjust, `load`, use, `close`. Nothing is pinned, so all of it dies with the process."""

    def __init__(self, name: str, code: bytes) -> None:
        self._code = code  # libbpf reads from this memory until the load
        options = _OpenOptions(ctypes.sizeof(_OpenOptions), name.encode())
        self._handle = _call("bpf_object__open_mem", code, len(code), ctypes.byref(options))

    def _map(self, name: str) -> int:
        return _call("bpf_object__find_map_by_name", self._handle, name.encode())

    def set_constants(self, data: bytes) -> None:
        _call("bpf_map__set_initial_value", self._map(".rodata"), data, len(data))

    def set_max_entries(self, name: str, entries: int) -> None:
        _call("bpf_map__set_max_entries", self._map(name), entries)

    def set_value_bytes(self, name: str, size: int) -> None:
        _call("bpf_map__set_value_size", self._map(name), size)

    def share_map(self, name: str, fd: int) -> None:
        """Another object's map takes the place of this one."""
        _call("bpf_map__reuse_fd", self._map(name), fd)

    def load(self) -> None:
        _call("bpf_object__load", self._handle)

    def program(self, name: str) -> Program:
        return Program(_call("bpf_object__find_program_by_name", self._handle, name.encode()))

    def map(self, name: str, *, per_cpu: bool = False) -> Map:
        handle = self._map(name)
        value_bytes = _call("bpf_map__value_size", handle)
        if per_cpu:
            value_bytes = (value_bytes + 7) // 8 * 8 * possible_cpus()
        return Map(_call("bpf_map__fd", handle), _call("bpf_map__key_size", handle), value_bytes)

    def close(self) -> None:
        _library().bpf_object__close(self._handle)


class RingBuffer:
    def __init__(self, ring: Map) -> None:
        self._fd = ring.fd
        self._records: list[bytes] = []
        self._callback: Callable[..., int] = _RING_CALLBACK(self._keep)
        self._handle = _call("ring_buffer__new", ring.fd, self._callback, None, None)

    def _keep(self, _context: int, data: int, size: int) -> int:
        self._records.append(ctypes.string_at(data, size))
        # libbpf reads until the ring is empty, which a fast writer could put off for ever.
        return 0 if len(self._records) < _MAX_RECORDS_PER_READ else -1

    def fileno(self) -> int:
        return self._fd

    def take(self) -> list[bytes]:
        _library().ring_buffer__consume(self._handle)
        records, self._records = self._records, []
        return records

    def close(self) -> None:
        _library().ring_buffer__free(self._handle)
