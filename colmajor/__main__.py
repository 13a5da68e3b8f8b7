"""`python -m colmajor` is the `colmajor` command."""

import sys

from colmajor.cli import main

if __name__ == "__main__":
    sys.exit(main())
