"""PyTorch: its current stream, and whether that is capturing a graph."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any


def _cuda() -> Any:
    """`torch.cuda`, once its import is complete."""
    module = sys.modules.get("torch.cuda")
    return module if hasattr(module, "is_initialized") else None


def capture_check() -> Callable[[], bool] | None:
    """Call the result only on a thread with a current context: torch would give it one."""
    cuda = _cuda()
    if cuda is None:
        return None
    capturing: Callable[[], bool] = cuda.is_current_stream_capturing
    return capturing if cuda.is_initialized() else lambda: cuda.is_initialized() and capturing()


def current_stream() -> int:
    cuda = _cuda()
    return int(cuda.current_stream().cuda_stream) if cuda and cuda.is_initialized() else 0
