"""The command line. Each command is the module of its name, imported only when it is asked for."""

from __future__ import annotations

import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from gpuprof.cli import arguments
from gpuprof.cli.failure import FAILED, complain
from gpuprof.errors import GpuprofError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status: `main(["report", "run.gpuprof"])`."""
    try:
        options = arguments.parser().parse_args(argv)
        if argv is None and options.command != "run":  # a script's streams are its own
            _suit_the_terminal()
        status: int = import_module(f"{__name__}.{options.command}").main(options)
    except GpuprofError as error:
        complain(error, sys.stderr)
        return FAILED
    return status


def _suit_the_terminal() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
