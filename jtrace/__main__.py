"""`python -m jtrace`."""

import sys

from jtrace.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
