"""CuPy: its arrays, its current stream, and whether that is capturing a graph."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from gpuprof.backend.driver import Driver


def _stream_getter() -> Callable[[], Any] | None:
    return getattr(sys.modules.get("cupy.cuda"), "get_current_stream", None)


def capture_check(driver: Driver) -> Callable[[], bool] | None:
    getter = _stream_getter()
    if getter is None:
        return None

    def capturing() -> bool:
        stream = getter().ptr
        return bool(stream) and driver.is_capturing(stream)

    return capturing


def current_stream_object() -> Any:
    """Whoever keeps its handle must keep this, or the stream is destroyed."""
    getter = _stream_getter()
    return getter() if getter else None


def current_stream() -> int:
    getter = _stream_getter()
    return int(getter().ptr) if getter else 0


def is_array(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))
