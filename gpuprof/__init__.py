"""A GPU profiler that lives in the notebook. Start with `%load_ext gpuprof` and `%%cudatime`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from gpuprof.errors import CudaError, DeviceError, GpuprofError, RecordFileError
    from gpuprof.measure.devices import best_device, current_device, devices, set_device
    from gpuprof.measure.running import checkpoint, iterate, section
    from gpuprof.measure.timer import Timer
    from gpuprof.records import Device, Timing, load
    from gpuprof.render.units import format_duration

__version__ = "0.1.0"

__all__ = [
    "CudaError",
    "Device",
    "DeviceError",
    "GpuprofError",
    "RecordFileError",
    "Timer",
    "Timing",
    "best_device",
    "checkpoint",
    "current_device",
    "devices",
    "format_duration",
    "iterate",
    "load",
    "section",
    "set_device",
]

# Names load on first use, so that importing the package costs next to nothing.
_HOMES = {
    "errors": ("CudaError", "DeviceError", "GpuprofError", "RecordFileError"),
    "measure.devices": ("best_device", "current_device", "devices", "set_device"),
    "measure.running": ("checkpoint", "iterate", "section"),
    "measure.timer": ("Timer",),
    "records": ("Device", "Timing", "load"),
    "render.units": ("format_duration",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(import_module(f"gpuprof.{home}"), name)
            return value
    raise AttributeError(f"module 'gpuprof' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%load_ext gpuprof`."""
    from gpuprof.magics import extension

    extension.load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    """Called by `%unload_ext gpuprof`."""
    from gpuprof.magics import extension

    extension.unload(shell)
