"""JAX: its arrays, and work that its own threads have not yet handed to the driver."""

from __future__ import annotations

import sys
from collections.abc import Container
from typing import Any

from gpuprof.errors import FreedError


def started() -> Any:
    """JAX's CUDA backend, if the user has started it."""
    # JAX's public functions would start it, which takes most of the card's memory.
    return getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {}).get("cuda")


def unfinished_arrays(devices: Container[int]) -> list[Any]:
    """The live arrays on these devices that are still being computed."""
    if (backend := started()) is None:
        return []
    return [
        array
        for array in backend.live_arrays()
        if not is_ready(array) and any(d.local_hardware_id in devices for d in array.devices())
    ]


def is_ready(array: Any) -> bool:
    try:
        return bool(array.is_ready())
    except RuntimeError:  # deleted or donated meanwhile
        return True


def is_profiling() -> bool:
    state = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
    return getattr(state, "profile_session", None) is not None


def is_array(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))


def exportable(array: Any, types: Container[str]) -> Any:
    """The array once it is computed, or a NumPy copy where DLPack cannot describe it."""
    if not hasattr(type(array), "is_deleted") or "Tracer" in type(array).__name__:
        raise TypeError("A JAX tracer has no values. Pass an array from outside jit, grad or vmap.")
    if array.is_deleted():
        raise FreedError("This JAX array was deleted or donated. Pass the array that replaced it.")
    array.block_until_ready()
    if array.is_fully_replicated:
        array = array.addressable_data(0)
    devices = array.devices()
    on_one_gpu = len(devices) == 1 and next(iter(devices)).platform == "gpu"
    return array if on_one_gpu and array.dtype.name in types else array.__array__()
