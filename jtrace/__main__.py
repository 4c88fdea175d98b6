"""`python -m jtrace`."""

import os
import sys

if __name__ == "__main__":
    # With -m, Python looks in the working folder first, and jtrace runs as root.
    if (
        not sys.flags.safe_path
        and sys.path
        and os.path.realpath(sys.path[0]) == os.path.realpath(".")
    ):
        del sys.path[0]

    from jtrace.cli.main import main

    sys.exit(main())
