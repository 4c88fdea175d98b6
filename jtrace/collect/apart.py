"""Running one of jtrace's modules in a process of its own. This file is that process's script.

It loads the jtrace that it is part of, wherever that lies, and calls the module's `serve`.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module, util


def package_folders() -> list[str]:
    """Where this program finds its packages, less the working folder."""
    folders = []
    for folder in sys.path:
        with suppress(OSError, TypeError, ValueError):
            if os.path.isabs(folder) and not os.path.samefile(folder, "."):
                folders.append(folder)
    return folders


def command(
    module: str,
    fds: Sequence[int],
    folders: Sequence[str] = (),
    *,
    with_site: bool = False,
    python: str = sys.executable,
) -> list[str]:
    """`serve` gets the descriptors. Without `site`, packages come from those folders alone."""
    flags = ["-I"] if with_site else ["-I", "-S", *["-B"] * sys.dont_write_bytecode]
    script = os.path.abspath(__file__)
    return [python, *flags, script, module, ",".join(map(str, fds)), *folders]


if __name__ == "__main__":
    sys.path += [folder for folder in sys.argv[3:] if folder not in sys.path]
    # Not by way of sys.path: the folder that holds jtrace may be the working folder.
    package = os.path.dirname(os.path.dirname(__file__))
    spec = util.spec_from_file_location("jtrace", os.path.join(package, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules["jtrace"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["jtrace"])
    import_module(sys.argv[1]).serve(*map(int, sys.argv[2].split(",")))
