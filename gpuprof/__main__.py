"""`python -m gpuprof`."""

import sys

from gpuprof.cli import main

if __name__ == "__main__":
    sys.exit(main())
