"""Getting markers/preload.c into a command. The library then sees to the command's descendants."""

import os
import stat
import zlib
from collections.abc import Mapping
from contextlib import suppress

from jtrace import markers
from jtrace.kernel.drafts import replacing

LIBRARY = os.path.realpath(os.path.join(os.path.dirname(markers.__file__), "preload.so"))
SHARED_FOLDER = "/var/cache/jtrace"
_SEPARATORS = frozenset(": $")
_ASAN_OPTION = "verify_asan_link_order=0"
_ELF_MAGIC = b"\x7fELF"
_ELF_WORD_SIZE, _ELF_MACHINE = slice(4, 5), slice(18, 20)
# The kernel's limits: on a script's first line, and on scripts that are each other's interpreters.
_FIRST_LINE_BYTES = 256
_MAX_SCRIPT_DEPTH = 5


def _anyone_can_load(path: str) -> bool:
    if _SEPARATORS & set(path) or not os.stat(path).st_mode & stat.S_IROTH:
        return False
    if os.statvfs(path).f_flag & os.ST_NOEXEC:
        return False
    while path != "/":
        path = os.path.dirname(path)
        if not os.stat(path).st_mode & stat.S_IXOTH:
            return False
    return True


def _is_whole_copy(path: str, code: bytes) -> bool:
    with suppress(FileNotFoundError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and stat.S_IMODE(status.st_mode) == 0o644:
            with open(path, "rb") as file:
                return file.read(len(code) + 1) == code
    return False


def _shared_copy(library: str) -> str:
    with open(library, "rb") as file:
        code = file.read()
    path = f"{SHARED_FOLDER}/preload-{zlib.crc32(code):08x}.so"
    if not (_is_whole_copy(path, code) and _anyone_can_load(path)):
        os.makedirs(SHARED_FOLDER, exist_ok=True)
        os.chmod(SHARED_FOLDER, 0o755)
        # A new file takes the name, since running programs may have the old one mapped.
        with replacing(path, 0o644) as copy:
            os.fchmod(copy.fileno(), 0o644)  # whatever the umask
            copy.write(code)
        if not _anyone_can_load(path):
            raise PermissionError(f"not every user can load a library from {SHARED_FOLDER}")
    return path


def _loadable_path() -> str:
    """A path that every descendant can load, whichever user it becomes, and after jtrace is gone.

    Only root's descendants can become others and keep their LD_PRELOAD.
    """
    if _anyone_can_load(LIBRARY) or (os.geteuid() and not _SEPARATORS & set(LIBRARY)):
        return LIBRARY
    return _shared_copy(LIBRARY)


def _first_bytes(path: str | bytes) -> bytes:
    """Empty if it is no file that can be read."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_FIRST_LINE_BYTES)
    return b""


def _is_for_another_machine(program: str) -> bool:
    """Whether it, or its interpreter, is 32-bit or emulated. Its loader would print an error."""
    start = _first_bytes(program)
    for _ in range(_MAX_SCRIPT_DEPTH):
        if start.startswith(b"#!") and (words := start.removeprefix(b"#!").split()):
            start = _first_bytes(words[0])
    own = _first_bytes(LIBRARY)
    differs = any(start[field] != own[field] for field in (_ELF_WORD_SIZE, _ELF_MACHINE))
    return start.startswith(_ELF_MAGIC) and differs


def preload_variables(environment: Mapping[str, str], program: str | None = None) -> dict[str, str]:
    """What to add to the program's environment. Raises OSError if it could not load the library."""
    if program and _is_for_another_machine(program):
        raise OSError("the command is built for another kind of machine")
    libraries = environment.get("LD_PRELOAD"), _loadable_path()
    return {
        "LD_PRELOAD": ":".join(filter(None, libraries)),
        # For a program that replaces the default that preload.c gives it.
        "ASAN_OPTIONS": ":".join(filter(None, [_ASAN_OPTION, environment.get("ASAN_OPTIONS")])),
    }
