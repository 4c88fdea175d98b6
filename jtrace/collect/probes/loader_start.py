"""The loader's script. Its request comes on standard input."""

import json
import os
import sys
from importlib import util

if __name__ == "__main__":
    # Not by way of sys.path: the folder that holds jtrace may be the working folder.
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    spec = util.spec_from_file_location("jtrace", os.path.join(package, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules["jtrace"] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["jtrace"])

    from jtrace.collect.probes.loader import serve

    serve(json.load(sys.stdin))
    os._exit(0)  # at exit, BCC would switch the hooks off
