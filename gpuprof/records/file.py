"""The file format: a zip archive whose first member is the record as JSON.

A field of bytes is a further member, which the JSON names.

The archive's checksum tells a damaged file from a whole one, and its first bytes tell a cut-off
file from a foreign one.
"""

from __future__ import annotations

import functools
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, ClassVar

from gpuprof.errors import RecordFileError
from gpuprof.records import schema

VERSION = 2  # which added `pools` to a timing; one of version 1 opens with none
MEMBER = "gpuprof.json"
MAX_MEMBER_BYTES = 64 << 20

_SIGNATURE = b"PK\x03\x04"
_NAME_AT = 30  # where a zip archive names its first member
_kinds: dict[str, type[Saveable]] = {}


class Saveable:
    """A record that `gpuprof.load` can read back."""

    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind:
            cls._kind = kind
            _kinds[kind] = cls

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain data: `json.dumps(timing.to_dict())`."""
        return schema.to_plain(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the record, whole or not at all: `timing.save("run.gpuprof")`."""
        members: dict[str, bytes] = {}

        def store(data: bytes) -> str:
            members[name := f"{len(members)}.bin"] = data
            return name

        document = {"version": VERSION, "kind": self._kind, "record": schema.to_plain(self, store)}
        with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(MEMBER, json.dumps(document))
            for name, data in members.items():
                archive.writestr(name, data, compresslevel=1)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    target = Path(path).expanduser().resolve()
    draft = target.parent / f".gpuprof-{os.urandom(6).hex()}.tmp"
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        # The user has never heard of the draft, so name their path.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def load(path: str | os.PathLike[str]) -> Any:
    """Read a saved record. This needs no GPU, and runs no code from the file.

    timing = gpuprof.load("run.gpuprof")
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            return _read(file)
        except RecordFileError as error:
            raise RecordFileError(f"{os.fspath(path)!r} {error}") from None


def _read(file: IO[bytes]) -> Saveable:
    head = file.read(_NAME_AT + len(MEMBER))
    starts_as_ours = _SIGNATURE.startswith(head[:4]) and MEMBER.encode().startswith(head[_NAME_AT:])
    if not starts_as_ours:
        raise RecordFileError("is not a gpuprof file. Load one that a record's save() wrote.")
    try:
        if not zipfile.is_zipfile(file):
            raise RecordFileError("is cut off: its end is missing. Copy or save it again.")
        with zipfile.ZipFile(file) as archive:
            fetch = functools.cache(functools.partial(_member, archive))
            return _decode(json.loads(fetch(MEMBER)), fetch)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise _damaged(error) from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        data = member.read(MAX_MEMBER_BYTES + 1)
    if len(data) > MAX_MEMBER_BYTES:
        raise _damaged(f"it unpacks to over {MAX_MEMBER_BYTES >> 20} MiB, as no record does")
    return data


def _decode(document: Any, fetch: Callable[[str], bytes]) -> Saveable:
    if not isinstance(document, dict) or type(version := document.get("version")) is not int:
        raise _damaged("it has no format version")
    if version > VERSION:
        raise _newer(f"format {version}, and this one reads up to {VERSION}")
    if not isinstance(kind := document.get("kind"), str):
        raise _damaged("it names no kind of record")
    if kind not in _kinds:
        raise _newer(f"a record of kind {kind!r:.40}")
    return schema.from_plain(_kinds[kind], document.get("record"), kind, fetch)


def _damaged(cause: object) -> RecordFileError:
    return RecordFileError(f"is damaged ({cause}). Copy or save it again.")


def _newer(evidence: str) -> RecordFileError:
    return RecordFileError(
        f"was saved by a newer gpuprof ({evidence}). Upgrade gpuprof to read it."
    )
