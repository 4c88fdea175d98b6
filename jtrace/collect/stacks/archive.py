"""Copies of the sampled files by build id, laid out as debuggers look for them."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from jtrace import markers
from jtrace.errors import JtraceError
from jtrace.kernel.drafts import replacing
from jtrace.kernel.path_handles import Handle
from jtrace.model.text import decode_name, decode_path, printable
from jtrace.symbols.debug_files import build_id_path
from jtrace.target.user import User

INDEX = "index.txt"
MAX_FILE_BYTES = 4 * 2**30
_OWN_LIBRARIES = os.fsencode(os.path.dirname(os.path.realpath(markers.__file__)))


class Archive:
    """All is written with the owner's rights, and for the owner alone."""

    def __init__(self, folder: str, owner: User | None, note: Callable[[str], None]) -> None:
        self._folder = folder
        self._owner = owner
        self._note = note
        try:
            self._add_to_index("")
        except OSError as error:
            raise JtraceError(
                f"cannot write to {folder!r} ({error.strerror})",
                "choose a folder that you may write for --archive, or add --use-root",
            ) from error

    @contextmanager
    def _place(self, name: str) -> Iterator[str]:
        """Acts as the owner, and gives the path of that name, in folders that exist."""
        path = os.path.join(self._folder, name)
        with self._owner.acting_on_files() if self._owner else nullcontext():
            os.makedirs(self._folder, 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            yield path

    def _add_to_index(self, text: str) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with self._place(INDEX) as path, open(os.open(path, flags, 0o600), "ab") as index:
            index.write(text.encode())

    def _copy(self, handle: Handle, name: str) -> bool:
        """Returns whether it was new."""
        if os.path.exists(os.path.join(self._folder, name)):
            return False
        with handle.open() as source:
            # One that is mostly a hole costs its owner nothing, and would fill this disk.
            if (left := os.fstat(source.fileno()).st_size) > MAX_FILE_BYTES:
                raise OSError(errno.EFBIG, f"one is larger than {MAX_FILE_BYTES >> 30} GiB")
            with self._place(name) as path, replacing(path, 0o600) as copy:
                while chunk := source.read(min(left, 2**20)):
                    left -= copy.write(chunk)
        return True

    def keep(self, path: bytes, build_id: str | None, file: Handle, debug: Handle | None) -> None:
        name = printable(decode_name(path))
        if path.startswith(_OWN_LIBRARIES):
            return
        if build_id is None:
            self._note(f"{name} is not archived: it has no build id. Link it with --build-id.")
            return
        try:
            if self._copy(file, build_id_path(build_id)):
                self._add_to_index(f"{build_id} {name}\n")
            if debug:
                self._copy(debug, f"{build_id_path(build_id)}.debug")
        except OSError as error:
            self._note(f"{decode_path(self._folder)} lacks some files: {error.strerror}.")
