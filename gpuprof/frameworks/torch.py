"""PyTorch: its tensors, its current stream, and whether that is capturing a graph."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from gpuprof.errors import FreedError

_AUTOGRAD = ("backward", "grad")


def _cuda() -> Any:
    """`torch.cuda`, once its import is complete."""
    module = sys.modules.get("torch.cuda")
    return module if hasattr(module, "is_initialized") else None


def started() -> Any:
    """`torch.cuda`, if the user has started it. Most of its functions would start it themselves."""
    cuda = _cuda()
    return cuda if cuda and cuda.is_initialized() else None


def capture_check() -> Callable[[], bool] | None:
    """Call the result only on a thread with a current context: torch would give it one."""
    cuda = _cuda()
    if cuda is None:
        return None
    capturing: Callable[[], bool] = cuda.is_current_stream_capturing
    return capturing if cuda.is_initialized() else lambda: cuda.is_initialized() and capturing()


def current_stream() -> int:
    cuda = started()
    return int(cuda.current_stream().cuda_stream) if cuda else 0


def runs_autograd(frame: FrameType) -> bool:
    """Whether this call waits while autograd's own threads launch the backward pass."""
    return frame.f_code.co_name in _AUTOGRAD and frame.f_globals.get("__name__") == "torch.autograd"


def is_profiling() -> bool:
    module = sys.modules.get("torch.autograd.profiler")
    return bool(getattr(module, "_is_profiler_enabled", False))


def is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def strided(tensor: Any) -> Any:
    """The tensor, as one whose memory holds its values just as its strides say."""
    if tensor.is_nested:
        raise TypeError("A nested tensor has no one shape. Pass one of its parts, or pad it.")
    if str(tensor.layout) != "torch.strided":
        raise TypeError(f"This tensor is sparse or packed ({tensor.layout}). Pass x.to_dense().")
    if tensor.is_quantized:
        raise TypeError("This tensor is quantized. Pass x.dequantize().")
    if tensor.is_meta:
        raise TypeError("A meta tensor has no values. Pass one on the CPU or a GPU.")
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if not tensor.is_cuda and not tensor.is_cpu:
        tensor = tensor.detach().cpu()
    try:
        has_memory = tensor.untyped_storage().data_ptr() != 0
    except RuntimeError:
        raise TypeError(
            "This tensor has no memory of its own, as under vmap or in a DTensor. "
            "Pass a plain one, such as x.to_local()."
        ) from None
    if tensor.numel() and not has_memory:
        raise FreedError("This tensor's storage was freed. Pass it while it holds its values.")
    return tensor


def stream_of(tensor: Any) -> int:
    return int(_cuda().current_stream(tensor.device).cuda_stream) if tensor.is_cuda else 0
