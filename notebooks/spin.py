"""GPU work of a known length, with no framework and no compiler.

One thread reads the GPU's nanosecond clock until the time is up. The tour, the GPU tests and the
benchmarks use it as ground truth.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any

# PTX, because the driver compiles that by itself.
PTX = b"""
.version 7.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 length_ns)
{
    .reg .pred %early;
    .reg .u64 %length, %start, %passed;
    ld.param.u64 %length, [length_ns];
    mov.u64 %start, %globaltimer;
again:
    mov.u64 %passed, %globaltimer;
    sub.u64 %passed, %passed, %start;
    setp.lt.u64 %early, %passed, %length;
    @%early bra again;
    ret;
}
\0"""


def call(name: str, *args: Any) -> Any:
    """Call a function of the CUDA driver and return its first result."""
    from cuda.bindings import driver

    status, *results = getattr(driver, name)(*args)
    if status:
        raise RuntimeError(f"{name} failed with {status!r}")
    return results[0] if results else None


class Spinner:
    """Starts CUDA on a device. `spinner(50)` then queues 50 ms of work and returns at once."""

    def __init__(
        self, device: int = 0, context: Any = None, ptx: bytes = PTX, name: str = "spin"
    ) -> None:
        from cuda.bindings import driver

        call("cuInit", 0)
        if context is None:
            context = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", device))
        call("cuCtxSetCurrent", context)
        module = call("cuModuleLoadData", ptx.replace(b"spin(", f"{name}(".encode()))
        kernel = call("cuModuleGetFunction", module, name.encode())
        # All that can be is prepared here, since the GPU idles while a launch is put together.
        self._launch = functools.partial(driver.cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0)
        self._length_ns = ctypes.c_uint64()
        self._arguments = ctypes.pointer(self._length_ns)
        self._address = ctypes.addressof(self._arguments)
        self(0)
        self.wait()

    def __call__(self, ms: float, stream: Any = 0) -> None:
        self._length_ns.value = round(ms * 1e6)
        if status := self._launch(stream, self._address, 0)[0]:
            raise RuntimeError(f"cuLaunchKernel failed with {status!r}")

    def stream(self) -> Any:
        """A new stream that runs beside the default one."""
        return call("cuStreamCreate", 1)

    def wait(self) -> None:
        call("cuCtxSynchronize")
