"""The worker's script. It loads the jtrace that it is part of, wherever that lies.

Arguments: the socket's descriptor, the client's pidfd, then more folders to find packages in.
"""

import os
import sys
from importlib import util


def _load_own_package() -> None:
    # Not by way of sys.path: the folder that holds jtrace may be the working folder.
    package = os.path.dirname(os.path.dirname(__file__))
    spec = util.spec_from_file_location("jtrace", os.path.join(package, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules["jtrace"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["jtrace"])


if __name__ == "__main__":
    sys.path += [folder for folder in sys.argv[3:] if folder not in sys.path]
    _load_own_package()

    from jtrace.api.jobs import serve

    serve(int(sys.argv[1]), int(sys.argv[2]))
