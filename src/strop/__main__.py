"""`python -m strop` is the `strop` command."""

import sys

from strop.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
