"""Turns an array of any framework into a `View`, without copying it where that can be done."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuprof.frameworks import cupy, dlpack, elements, jax, torch
from gpuprof.frameworks.view import View, dense_strides


def view_of(array: Any) -> View:
    if isinstance(array, np.ndarray):
        return _of_host(array)
    if torch.is_tensor(array):
        return _of_tensor(torch.strided(array))
    if jax.is_array(array):
        array = jax.exportable(array, elements.STORAGE)
        return _of_host(array) if isinstance(array, np.ndarray) else dlpack.read(array)
    if hasattr(array, "nnz") or hasattr(array, "nse"):
        raise TypeError(f"{type(array).__name__} is sparse. Pass x.todense().")
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        return _of_interface(array, interface)
    if hasattr(array, "__dlpack__") and not isinstance(array, type):
        return dlpack.read(array)
    if getattr(array, "mode", None) in ("P", "PA", "LA", "CMYK", "YCbCr", "HSV"):
        array = array.convert("RGBA" if array.has_transparency_data else "RGB")  # Pillow's
    try:
        return _of_host(np.asarray(array))
    except ValueError as error:
        raise ValueError(
            f"This {type(array).__name__} is not one array: {error} Stack arrays of one shape."
        ) from None
    except (TypeError, RuntimeError) as error:
        raise TypeError(
            f"This {type(array).__name__} is not an array ({error}). "
            "If it holds several, stack them first."
        ) from None


def _of_host(array: Any) -> View:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    address = array.ctypes.data
    return View(address, array.shape, array.strides, elements.of_dtype(array.dtype), False, array)


def _of_tensor(tensor: Any) -> View:
    element = elements.named(str(tensor.dtype).removeprefix("torch."))
    strides = tuple(step * element.size for step in tensor.stride())
    # The storage outlives `x.data = y`, and does not hold the autograd graph.
    owner, stream = tensor.untyped_storage(), torch.stream_of(tensor)
    shape = tuple(tensor.shape)
    return View(tensor.data_ptr(), shape, strides, element, tensor.is_cuda, owner, stream)


def _of_interface(array: Any, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise TypeError("This device array is masked. Fill the masked elements first.")
    dtype = getattr(array, "dtype", None)
    if not isinstance(dtype, np.dtype):  # which can spell bfloat16, as a type string cannot
        dtype = np.dtype(interface["typestr"])
    if not dtype.isnative:
        raise TypeError("This device array is big-endian. Convert it to the native byte order.")
    shape = tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    keeper = (
        cupy.current_stream_object() if cupy.is_array(array) else getattr(array, "stream", None)
    )
    address, stream = int(interface["data"][0] or 0), int(interface.get("stream") or 0)
    return View(address, shape, strides, elements.of_dtype(dtype), True, array, stream, keeper)
