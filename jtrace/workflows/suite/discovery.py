"""Finding the programs of a build, without its libraries and the build system's own."""

import os
import re
import stat

from jtrace.errors import UsageError
from jtrace.model.text import decode_path
from jtrace.symbols.elf import ElfError, ElfFile
from jtrace.workflows.suite.plan import MAX_EXECUTABLES, Build, Executable

_MAX_FILES = 500_000
_NAME_THEM = "name the executables that you want"
_TOOL_FOLDERS = re.compile(r"\..*|CMakeFiles|meson-(private|info|logs)|autom4te\.cache|build-aux")
# CMake's FetchContent keeps other projects' sources here, with their release and install scripts.
_FETCHED_SOURCES = re.compile(r".*/_deps/[^/]+-(src|subbuild)", re.DOTALL)
_SHT_NOBITS = 8
_CARGO_MARK, _CARGO_FOLDERS = ".fingerprint", ("build", "deps", "incremental")
_LIBRARIES_AND_TOOLS = re.compile(
    r"\..*|.*\.so(\.\d+)*|conftest(\..*)?|config\.(status|guess|sub|lt|rpath)|configure|libtool"
)
# These are only the build system's where they are scripts.
_AUTOTOOLS_SCRIPTS = ("ar-lib", "compile", "depcomp", "install-sh", "missing", "test-driver")


def _is_program(fd: int, name: str) -> bool:
    start = os.pread(fd, 4, 0)
    if start != b"\x7fELF":
        return start.startswith(b"#!") and name not in _AUTOTOOLS_SCRIPTS
    try:
        elf = ElfFile(fd)
        if (code := elf.section(b".text")) and code.type == _SHT_NOBITS:  # a separate debug file
            return False
        return elf.is_program() or elf.section(b".interp") is not None
    except ElfError:  # such as one of 32 bits: running it will tell
        return True


def _is_executable(path: str) -> bool:
    name = os.path.basename(path)
    try:
        mode = os.lstat(path).st_mode
        if not (stat.S_ISREG(mode) and mode & 0o111) or _LIBRARIES_AND_TOOLS.fullmatch(name):
            return False
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return _is_program(file.fileno(), name)
    except FileNotFoundError:
        return False
    except OSError:
        return True


def _own_folders(parent: str, names: list[str]) -> list[str]:
    cargos = _CARGO_FOLDERS if _CARGO_MARK in names else ()
    return [
        name
        for name in names
        if name not in cargos
        and not _TOOL_FOLDERS.fullmatch(name)
        and not _FETCHED_SOURCES.fullmatch(os.path.join(parent, name))
    ]


def discover(build: Build) -> list[Executable]:
    """Sorted by path. Links are not followed, so nothing comes twice or from outside."""
    paths: list[str] = []
    files_seen = 0
    for folder, subfolders, names in os.walk(build.folder):
        subfolders[:] = _own_folders(folder, subfolders)
        paths += filter(_is_executable, (os.path.join(folder, name) for name in names))
        files_seen += len(names) + len(subfolders)
        if len(paths) > MAX_EXECUTABLES or files_seen > _MAX_FILES:
            raise UsageError(
                f"{build.folder!r} has over {MAX_EXECUTABLES:,} executables or "
                f"{_MAX_FILES:,} files",
                f"give the folder of one build, or {_NAME_THEM}",
            )
    if not paths:
        raise UsageError(f"{build.folder!r} has no executable", f"build it, or {_NAME_THEM}")
    relative_paths = sorted(os.path.relpath(path, build.folder) for path in paths)
    return [Executable(decode_path(path), path) for path in relative_paths]
