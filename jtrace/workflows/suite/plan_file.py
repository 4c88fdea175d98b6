"""The TOML file that lists a suite's executables."""

import os
import tomllib
from collections.abc import Sequence

from jtrace.errors import UsageError
from jtrace.workflows.config import shown
from jtrace.workflows.suite.plan import Build, Executable, executables_of

_MAX_BYTES = 1 << 18
_SHAPE = 'begin each executable with [[executable]], and then write: path = "app"'


def _tables(path: str) -> dict[str, object]:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path!r} ({error.strerror})", "check the path") from error
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path!r} is larger than {_MAX_BYTES >> 10} KiB", "split the suite")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path!r} is not UTF-8 text", "save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path!r} is not valid TOML: {error}", _SHAPE) from error


def read_executables(path: str, builds: Sequence[Build]) -> list[Executable]:
    tables = _tables(path)
    items = tables.pop("executable", None)
    if tables:
        raise UsageError(f"unknown key {shown(next(iter(tables)))} in {path!r}", _SHAPE)
    if not (items and isinstance(items, list)):
        raise UsageError(f"{path!r} has no list of executables", _SHAPE)
    return executables_of(items, builds, f" in {path!r}", os.path.dirname(path))
