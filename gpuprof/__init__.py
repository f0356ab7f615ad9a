"""A GPU profiler that lives in the notebook. Start with `%load_ext gpuprof` and `%%cudatime`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from gpuprof.analysis.units import format_duration
    from gpuprof.errors import (
        CompileError,
        CudaError,
        DeviceError,
        FreedError,
        GpuprofError,
        LaunchError,
        RecordFileError,
    )
    from gpuprof.measure.history import history
    from gpuprof.measure.profiler import Profiler
    from gpuprof.measure.running import checkpoint, iterate, section
    from gpuprof.measure.timer import Timer
    from gpuprof.pictures import save_image, show
    from gpuprof.records import (
        Benchmark,
        Comparison,
        Device,
        MemoryReport,
        Preview,
        Profile,
        Ranks,
        Sweep,
        Timing,
        load,
    )
    from gpuprof.shell.benchmarks import bench, compare, sweep
    from gpuprof.shell.memory import memory
    from gpuprof.toolbox.array import DeviceArray, empty, from_pointer, to_device
    from gpuprof.toolbox.devices import best_device, current_device, devices, set_device
    from gpuprof.toolbox.kernel import Kernel, grid_for
    from gpuprof.toolbox.stream import Stream
    from gpuprof.toolbox.texture import Texture
    from gpuprof.widgets.dashboard import Dashboard
    from gpuprof.widgets.viewer import Viewer

__version__ = "0.1.0"

__all__ = [
    "Benchmark",
    "Comparison",
    "CompileError",
    "CudaError",
    "Dashboard",
    "Device",
    "DeviceArray",
    "DeviceError",
    "FreedError",
    "GpuprofError",
    "Kernel",
    "LaunchError",
    "MemoryReport",
    "Preview",
    "Profile",
    "Profiler",
    "Ranks",
    "RecordFileError",
    "Stream",
    "Sweep",
    "Texture",
    "Timer",
    "Timing",
    "Viewer",
    "bench",
    "best_device",
    "checkpoint",
    "compare",
    "current_device",
    "devices",
    "empty",
    "format_duration",
    "from_pointer",
    "grid_for",
    "history",
    "iterate",
    "load",
    "memory",
    "save_image",
    "section",
    "set_device",
    "show",
    "sweep",
    "to_device",
]

# Names load on first use, so that importing the package costs next to nothing.
_HOMES = {
    "errors": (
        "CompileError",
        "CudaError",
        "DeviceError",
        "FreedError",
        "GpuprofError",
        "LaunchError",
        "RecordFileError",
    ),
    "measure.history": ("history",),
    "measure.profiler": ("Profiler",),
    "measure.running": ("checkpoint", "iterate", "section"),
    "measure.timer": ("Timer",),
    "pictures": ("save_image", "show"),
    "records": (
        "Benchmark",
        "Comparison",
        "Device",
        "MemoryReport",
        "Preview",
        "Profile",
        "Ranks",
        "Sweep",
        "Timing",
        "load",
    ),
    "analysis.units": ("format_duration",),
    "shell.benchmarks": ("bench", "compare", "sweep"),
    "shell.memory": ("memory",),
    "toolbox.array": ("DeviceArray", "empty", "from_pointer", "to_device"),
    "toolbox.devices": ("best_device", "current_device", "devices", "set_device"),
    "toolbox.kernel": ("Kernel", "grid_for"),
    "toolbox.stream": ("Stream",),
    "toolbox.texture": ("Texture",),
    "widgets.dashboard": ("Dashboard",),
    "widgets.viewer": ("Viewer",),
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
