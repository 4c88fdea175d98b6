"""Finding a probe's text, by its path or by the name of one that comes with jtrace."""

import os
import stat
from typing import NamedTuple

from jtrace.errors import UsageError
from jtrace.model.text import decode_path

SHIPPED = ("syscalls", "runqueue")
_MAX_BYTES = 1 << 20


class Source(NamedTuple):
    label: str
    """As the user wrote it."""
    path: str
    text: str
    """Bytes that are not UTF-8 are lone surrogates."""


def read_source(word: str) -> Source:
    """A shipped probe's name never means a file in the working folder."""
    label = decode_path(word)
    path = os.path.join(os.path.dirname(__file__), f"{word}.c") if word in SHIPPED else word
    remedy = f"give a C file, or one of: {', '.join(SHIPPED)}"
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            is_file = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            data = file.read(_MAX_BYTES + 1) if is_file else b""
    except OSError as error:
        raise UsageError(f"cannot read the probe {label!r} ({error.strerror})", remedy) from error
    if not is_file or b"\0" in data:
        raise UsageError(f"the probe {label!r} is not a file of C in UTF-8", remedy)
    if len(data) > _MAX_BYTES:
        raise UsageError(f"the probe {label!r} is over 1 MiB", "move its bulk into a header")
    return Source(label, os.path.realpath(path), data.decode("utf-8-sig", "surrogateescape"))
