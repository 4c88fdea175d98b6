"""The distribution's `bcc`, without the packages beside it. PyPI's is an unrelated library."""

import glob
import os
import sys
from importlib import util
from types import ModuleType

from jtrace.errors import JtraceError

INSTALL_BCC = (
    "install it: apt install python3-bpfcc, dnf install python3-bcc or pacman -S python-bcc "
    "(not with pip: PyPI's bcc is something else)"
)
_SYSTEM_FOLDERS = ("/usr/lib*/python3*/*-packages", "/usr/local/lib*/python3*/*-packages")


def find_bcc() -> str:
    """The package's folder. It is pure Python, so any interpreter's copy will do."""
    for pattern in _SYSTEM_FOLDERS:
        if bindings := sorted(glob.glob(f"{pattern}/bcc/libbcc.py")):
            return os.path.dirname(bindings[-1])
    raise JtraceError("probes need BCC, which is not installed", INSTALL_BCC)


def import_bcc(folder: str) -> ModuleType:
    spec = util.spec_from_file_location("bcc", os.path.join(folder, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules["bcc"] = module = util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (ImportError, OSError, AttributeError) as error:
        raise JtraceError(f"the BCC in {folder} does not load ({error})", INSTALL_BCC) from error
    return module
