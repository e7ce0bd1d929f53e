"""`python -m epochalloc` is the `epochalloc` command."""

import sys

from epochalloc.cli import main

if __name__ == "__main__":
    sys.exit(main())
