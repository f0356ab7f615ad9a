"""The one place where a CUDA status becomes an exception."""

from __future__ import annotations

from typing import Any

from gpuprof.backend.protocols import DriverApi
from gpuprof.errors import CudaError

INVALID_VALUE = 1
OUT_OF_MEMORY = 2
NOT_INITIALIZED = 3
NOT_READY = 600
CONTEXT_DESTROYED = 709
CAPTURE_IMPLICIT = 906

# cuda.h says that these leave the process or its context unusable.
_FATAL = frozenset({226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})
_RESTART = (
    "CUDA cannot be used again in this process: restart the Jupyter kernel (or Python). "
    "Run with CUDA_LAUNCH_BLOCKING=1 to find the launch at fault."
)
_REMEDIES = {
    2: "Free some device memory.",
    34: "Take the CUDA toolkit's stubs folder off the library path, and install NVIDIA's driver.",
    46: "Another process holds the card, or its compute mode forbids use: see nvidia-smi.",
    100: "Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
    101: "Check CUDA_VISIBLE_DEVICES.",
    222: "NVRTC is newer than the driver: update the driver, or install an older NVRTC.",
    803: "The driver's library and kernel module differ: reboot, or install the driver again.",
    900: "A CUDA graph was being captured out of gpuprof's sight: give the timer a stream=.",
}


def error_for(api: DriverApi, call: str, status: Any) -> CudaError:
    unknown, name = api.cuGetErrorName(status)
    unexplained, meaning = api.cuGetErrorString(status)
    fatal = int(status) in _FATAL
    return CudaError(
        call,
        f"status {int(status)}" if unknown else name.decode(),
        "the driver gives no description" if unexplained else meaning.decode(),
        _RESTART if fatal else _REMEDIES.get(int(status)),
        needs_restart=fatal,
    )


def missing_function(call: str, cause: Exception) -> CudaError:
    return CudaError(call, "CUDA_ERROR_NOT_FOUND", str(cause), "Update the NVIDIA driver.")
