"""The driver's calls for loading and launching kernels. A context must be current."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Sequence

from gpuprof.backend.driver import Driver
from gpuprof.backend.protocols import Handle

# Values of CUfunction_attribute.
ATTRIBUTES = {
    "MAX_THREADS_PER_BLOCK": 0,
    "SHARED_SIZE_BYTES": 1,
    "NUM_REGS": 4,
    "MAX_DYNAMIC_SHARED_SIZE_BYTES": 8,
}


def load_module(driver: Driver, image: bytes) -> Handle:
    return driver.call("cuModuleLoadData", image)


def find(driver: Driver, module: Handle, symbol: bytes) -> Handle:
    return driver.call("cuModuleGetFunction", module, symbol)


def attribute(driver: Driver, function: Handle, name: str) -> int:
    typed = driver.api.CUfunction_attribute(ATTRIBUTES[name])
    return int(driver.call("cuFuncGetAttribute", typed, function))


def allow_shared_bytes(driver: Driver, function: Handle, nbytes: int) -> None:
    typed = driver.api.CUfunction_attribute(ATTRIBUTES["MAX_DYNAMIC_SHARED_SIZE_BYTES"])
    driver.call("cuFuncSetAttribute", function, typed, nbytes)


def launch(
    driver: Driver,
    function: Handle,
    dimensions: Sequence[int],
    shared_bytes: int,
    stream: Handle,
    arguments: Sequence[bytes],
) -> None:
    """`dimensions` are the grid's three, then the block's."""
    values = ctypes.create_string_buffer(b"".join(arguments))
    starts = itertools.accumulate(map(len, arguments), initial=ctypes.addressof(values))
    pointers = (ctypes.c_void_p * (len(arguments) + 1))(*starts)
    table = ctypes.addressof(pointers)
    driver.call("cuLaunchKernel", function, *dimensions, shared_bytes, stream, table, 0)
