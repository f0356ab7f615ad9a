"""The files that commands read and write, with errors that name the remedy."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuprof.cli.failure import CommandError
from gpuprof.records import load


def read(path: str) -> Any:
    try:
        return load(path)
    except (OSError, RuntimeError) as error:  # the second is for `~nobody`
        cause = getattr(error, "strerror", None) or "No such file or directory"
        raise CommandError(
            f"{path!r} cannot be read: {cause}. Give a file that `gpuprof run -o` or save() wrote."
        ) from None


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def destination(path: str) -> Path:
    """As an absolute path, once it is known that a file can be written there."""
    with writing(path):
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if target.is_dir() or not os.path.basename(path):
            raise _unwritable(path, "it is a folder")
        if target.exists() and not target.is_file():  # saving would replace a device or a pipe
            raise _unwritable(path, "it is not a regular file")
        tempfile.TemporaryFile(dir=target.parent).close()
    return target


def _unwritable(path: str | Path, cause: str | None) -> CommandError:
    return CommandError(
        f"{os.fspath(path)!r} cannot be written: {cause}. "
        "Name a file in a folder that exists, and that you can write to."
    )
