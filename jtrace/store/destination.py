"""How jtrace writes a user's file: with that user's rights, and whole or not at all."""

import errno
import io
import os
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import BinaryIO, Protocol

from jtrace.errors import JtraceError
from jtrace.kernel.drafts import NEW_FILE, draft, replacing

_PRIVATE_MODE = 0o600
_MAX_LINKS = 40
_EXISTING_FILE = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
# The folder is closed to the user, or the file is somebody else's, or is a mount of its own.
_CANNOT_RENAME = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EINVAL)

Writer = Callable[[BinaryIO], object]

_thread = threading.local()


class FileOwner(Protocol):
    """The user who called sudo."""

    @property
    def uid(self) -> int: ...

    def acting_on_files(self) -> AbstractContextManager[None]: ...


@contextmanager
def acting_as(owner: FileOwner | None) -> Iterator[None]:
    """A context in which this thread has the owner's rights to files, and no more.

    It may be nested: only the outermost one gives root's rights back.
    """
    if owner is None or getattr(_thread, "is_acting", False):
        yield
        return
    with owner.acting_on_files():
        _thread.is_acting = True
        try:
            yield
        finally:
            _thread.is_acting = False


def write_failure(path: str, error: OSError, owner: FileOwner | None) -> JtraceError:
    """The one line for a file or a folder that could not be written."""
    remedy = "choose a folder that exists, has room and may be written"
    if owner and isinstance(error, PermissionError):
        remedy = "choose a place that you may write without sudo, or add --use-root"
    return JtraceError(f"cannot write {path!r} ({error.strerror})", remedy)


def _path_of(fd: int) -> str:
    return os.readlink(f"/proc/self/fd/{fd}")


def _open_folder(path: str, start: int | None = None) -> int:
    return os.open(path or ".", os.O_PATH | os.O_DIRECTORY, dir_fd=start)


def _copy_attributes(old_fd: int, new_fd: int) -> None:
    """Gives the new file the old one's owner, mode and ACL. Raises if the owner cannot be kept."""
    old, new = os.fstat(old_fd), os.fstat(new_fd)
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        os.fchown(new_fd, old.st_uid, old.st_gid)
    with suppress(OSError):  # some file systems have no modes, or no attributes
        os.fchmod(new_fd, old.st_mode & 0o777)
        for name in os.listxattr(old_fd):
            if name.startswith(("system.", "user.")):
                os.setxattr(new_fd, name, os.getxattr(old_fd, name))


def _fill(fd: int, write: Writer) -> None:
    with open(fd, "wb", closefd=False) as file:
        write(file)
    os.fsync(fd)


def _overwrite(fd: int, write: Writer) -> None:
    """Claims the room first, so that a full disk leaves the old contents as they were."""
    contents = io.BytesIO()
    write(contents)
    old_bytes, new_bytes = os.fstat(fd).st_size, contents.tell()
    try:
        if new_bytes > old_bytes:
            os.posix_fallocate(fd, old_bytes, new_bytes - old_bytes)
    except OSError:
        os.ftruncate(fd, old_bytes)
        raise
    os.ftruncate(fd, new_bytes)
    _fill(fd, lambda file: file.write(contents.getbuffer()))


class Destination:
    """A file that is to be written, as a name in an open folder.

    The folder is found once, so a link that is swapped in later steers nothing. Under sudo every
    step is taken as `owner`, so the kernel refuses whatever that user could not do.
    A file that `is_private` is for its owner alone. Any other keeps the mode that it had.
    """

    def __init__(self, path: str, owner: FileOwner | None, *, is_private: bool = False) -> None:
        self.path = path
        self._owner = owner
        self._is_private = is_private
        self._new_mode = _PRIVATE_MODE if is_private else 0o666
        with self.access():
            folder_path, self._name = os.path.split(path)
            self._folder = _open_folder(folder_path)
            try:
                self._follow_links()
                self._folder_path = _path_of(self._folder)
            except OSError:
                self.close()
                raise

    @contextmanager
    def access(self) -> Iterator[None]:
        """Acts as the owner, and turns what fails inside into one line."""
        try:
            with acting_as(self._owner):
                yield
        except OSError as error:
            raise write_failure(self.path, error, self._owner) from error

    def _status(self) -> os.stat_result | None:
        try:
            return os.lstat(self._name or ".", dir_fd=self._folder)
        except FileNotFoundError:
            return None

    def _enter(self, folder: int) -> None:
        os.close(self._folder)
        self._folder = folder

    def _follow_links(self) -> None:
        """The file that a link names is replaced, and the link stays."""
        link_owners = set()
        for _ in range(_MAX_LINKS):
            if not ((status := self._status()) and stat.S_ISLNK(status.st_mode)):
                break
            link_owners.add(status.st_uid)
            folder_path, self._name = os.path.split(os.readlink(self._name, dir_fd=self._folder))
            self._enter(_open_folder(folder_path, self._folder))
        else:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        # A third party's link may lead only into a folder of that party's.
        writer_uid = self._owner.uid if self._owner else os.geteuid()
        if link_owners - {0, writer_uid, os.fstat(self._folder).st_uid}:
            raise OSError(errno.ELOOP, "it is another user's link")

    def _find_folder_again(self) -> None:
        """The traced command may have removed the folder and made it anew, as `make clean` does."""
        if os.fstat(self._folder).st_nlink:
            return
        folder = _open_folder(self._folder_path)
        if self._owner is None and _path_of(folder) != self._folder_path:
            os.close(folder)
            raise OSError(errno.ELOOP, "a link has taken the place of its folder")
        self._enter(folder)

    def status(self) -> os.stat_result | None:
        """That of the file which has the name now, if any has."""
        with self.access():
            self._find_folder_again()
            return self._status()

    def _open_existing(self) -> int | None:
        # A recording, which is private, is read as well as written.
        flags = _EXISTING_FILE | (os.O_RDWR if self._is_private else os.O_WRONLY)
        try:
            fd = os.open(self._name or ".", flags, dir_fd=self._folder)
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            os.close(fd)
            raise OSError(errno.EINVAL, "it is not a regular file")
        return fd

    def _keep_private(self, fd: int) -> None:
        if self._is_private:
            # The umask may have taken too much. Some file systems have no modes.
            with suppress(OSError):
                os.fchmod(fd, _PRIVATE_MODE)

    def _unlink(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._folder)

    def check(self) -> None:
        """Refuses a file that cannot be written, and changes nothing."""
        with self.access():
            if (fd := self._open_existing()) is not None:
                os.close(fd)
                return
            with draft(self._name, self._new_mode, self._folder):
                pass

    def _sync_folder(self) -> None:
        """Makes a new name last through a power cut. Not every folder can be read, or synced."""
        with suppress(OSError):
            fd = os.open(".", os.O_RDONLY, dir_fd=self._folder)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)

    def _rename_over(self, old_fd: int | None, write: Writer) -> int:
        with ExitStack() as cleanup:
            with replacing(self._name, self._new_mode, self._folder) as file:
                fd = os.dup(file.fileno())
                cleanup.callback(os.close, fd)
                self._keep_private(fd)
                if old_fd is not None and not self._is_private:
                    _copy_attributes(old_fd, fd)
                write(file)
            cleanup.pop_all()
        self._sync_folder()
        return fd

    def replace(self, write: Writer) -> int:
        """Puts what `write` writes in the file's place. Returns a descriptor, for adding more.

        A finished draft is renamed over the file. Where that cannot be done, or would change the
        file's owner, the file is overwritten. `write` may be called twice.
        """
        with self.access():
            self._find_folder_again()
            if (old_fd := self._open_existing()) is None:
                return self._rename_over(None, write)
            try:
                return self._rename_over(old_fd, write)
            except OSError as error:
                if error.errno not in _CANNOT_RENAME:
                    raise
                self._keep_private(old_fd)
                _overwrite(old_fd, write)
                return os.dup(old_fd)
            finally:
                os.close(old_fd)

    def create(self, write: Writer) -> int:
        """Like `replace`, for a name that no file may have yet."""
        with self.access():
            self._find_folder_again()
            fd = os.open(self._name, NEW_FILE, self._new_mode, dir_fd=self._folder)
            self._keep_private(fd)
            try:
                _fill(fd, write)
            except OSError:
                os.close(fd)
                self._unlink(self._name)
                raise
            self._sync_folder()
            return fd

    def remove(self, suffix: str = "") -> None:
        """Removes the file, or with a suffix one beside it, if that can be done."""
        with suppress(OSError), acting_as(self._owner):
            self._unlink(self._name + suffix)

    def close(self) -> None:
        os.close(self._folder)


def replace_file(
    path: str, owner: FileOwner | None, write: Writer, *, is_private: bool = False
) -> None:
    """`Destination.replace`, for a file that is found and written at once."""
    destination = Destination(path, owner, is_private=is_private)
    try:
        os.close(destination.replace(write))
    finally:
        destination.close()
