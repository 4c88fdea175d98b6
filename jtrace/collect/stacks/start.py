"""The sampling process's script. It loads the jtrace that it is part of, wherever that lies.

Arguments: the socket's descriptor, then the folders to find other packages in.
"""

import sys
from importlib import util
from pathlib import Path

if __name__ == "__main__":
    sys.path += [folder for folder in sys.argv[2:] if folder not in sys.path]
    # Not by way of sys.path: the folder that holds jtrace may be the working folder.
    spec = util.spec_from_file_location("jtrace", Path(__file__).parents[2] / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["jtrace"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["jtrace"])

    from jtrace.collect.stacks.service import serve

    serve(int(sys.argv[1]))
