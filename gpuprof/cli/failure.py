"""How a command fails: one line with the cause and the remedy, and an exit status of 2."""

from __future__ import annotations

from typing import TextIO

from gpuprof.errors import GpuprofError

FAILED = 2


class CommandError(GpuprofError):
    """A mistake in a command's arguments or files."""


def complain(error: Exception, stream: TextIO) -> None:
    print("gpuprof:", *str(error).splitlines(), file=stream)
