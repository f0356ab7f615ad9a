"""Records to plain data and back, checked against their annotations."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")

_hints: Callable[[type], dict[str, Any]] = functools.cache(get_type_hints)


def to_plain(record: Any, store: Callable[[bytes], Any] = len) -> dict[str, Any]:
    """`store` takes each field of bytes, and gives what stands for it."""
    return {f.name: _plain(getattr(record, f.name), store) for f in dataclasses.fields(record)}


def _plain(value: Any, store: Callable[[bytes], Any]) -> Any:
    if dataclasses.is_dataclass(value):
        return to_plain(value, store)
    if isinstance(value, bytes):
        return store(value)
    return [_plain(item, store) for item in value] if isinstance(value, tuple) else value


def from_plain(kind: type[T], data: Any, where: str, fetch: Callable[[str], bytes]) -> T:
    """Build a record. Raises ValueError with the place of a field that does not fit."""
    if not isinstance(data, dict):
        raise ValueError(f"{where} should be an object")
    hints = _hints(kind)
    if unknown := data.keys() - hints.keys():
        raise ValueError(f"{where} has an unknown field {min(unknown)!r}")
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name not in data and field.default is dataclasses.MISSING:
            raise ValueError(f"{where} lacks {field.name!r}")
    return kind(**{key: _typed(hints[key], data[key], f"{where}.{key}", fetch) for key in data})


def _typed(hint: Any, value: Any, where: str, fetch: Callable[[str], bytes]) -> Any:
    if isinstance(hint, types.UnionType):  # records use unions only for `X | None`
        return None if value is None else _typed(get_args(hint)[0], value, where, fetch)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return from_plain(hint, value, where, fetch)
    if get_origin(hint) is tuple and isinstance(value, list):
        item = get_args(hint)[0]
        return tuple(_typed(item, v, f"{where}[{i}]", fetch) for i, v in enumerate(value))
    if hint is bytes and isinstance(value, str):
        return fetch(value)
    if hint in (int, float):
        # The bound also turns away NaN and infinity.
        if type(value) in (int, hint) and abs(value) <= sys.maxsize:
            return hint(value)
    elif type(value) is hint:
        return value
    raise ValueError(f"{where} cannot be {value!r:.40}")
