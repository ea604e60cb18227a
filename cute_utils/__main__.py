"""`python -m cute_utils` is the `cute-utils` command."""

import sys

from cute_utils.cli import main

if __name__ == "__main__":
    sys.exit(main())
