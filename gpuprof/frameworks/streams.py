"""Streams, whichever framework they belong to."""

from __future__ import annotations

import operator
from collections.abc import Callable
from threading import get_ident
from typing import Any

from gpuprof.backend.driver import IMPLICIT_STREAMS, Driver
from gpuprof.frameworks import cupy, torch

_LOWEST_ADDRESS = 1 << 16


def capture_check(driver: Driver) -> Callable[[], bool] | None:
    """A test of whether a loaded framework is capturing a CUDA graph on this thread.

    The driver cannot be asked without naming the stream.
    """
    in_torch, in_cupy = torch.capture_check(), cupy.capture_check(driver)
    if not in_torch and not in_cupy:
        return None
    # Only a thread with a context can be capturing. This spares one thread the question.
    has_context = None if driver.current_context() is None else get_ident()

    def capturing() -> bool:
        if get_ident() != has_context and driver.current_context() is None:
            return False
        try:
            return (in_torch is not None and in_torch()) or (in_cupy is not None and in_cupy())
        except RuntimeError:  # after a kernel's fault; our own next call names it
            return False

    return capturing


def current_stream() -> int:
    """The stream that a framework has made current on this thread, else the default one."""
    try:
        return torch.current_stream() or cupy.current_stream()
    except RuntimeError:  # as above
        return 0


def stream_handle(stream: Any) -> int:
    """The driver's handle for a stream of torch, CuPy, Numba, cuda.core or cuda.bindings."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif type(stream).__name__ in ("CUstream", "cudaStream_t"):
        handle = int(stream)
    elif hasattr(stream, "wait_event") and hasattr(stream, "ptr"):  # CuPy before 14
        handle = stream.ptr
    elif type(stream) is int:
        handle = stream
    else:
        raise TypeError(
            f"stream= takes a torch, CuPy or Numba stream or a CUDA stream handle, "
            f"not {type(stream).__name__}."
        )
    handle = operator.index(handle)
    # The driver follows a handle unchecked, so a stream's number would crash the process.
    if handle not in IMPLICIT_STREAMS and not _LOWEST_ADDRESS <= handle < 1 << 64:
        raise ValueError(f"{handle} is not a CUDA stream handle. Pass the stream object itself.")
    return handle


def stream_device(stream: Any) -> int | None:
    """The device that a stream object names. Each device's default stream has the same handle."""
    index = getattr(stream, "device_index", None)
    return index if isinstance(index, int) and index >= 0 else None
