"""Plain, frozen data, and its file format."""

from gpuprof.records.benchmark import Benchmark, Comparison, Sweep
from gpuprof.records.device import Device, Devices
from gpuprof.records.file import load
from gpuprof.records.history import History
from gpuprof.records.memory import MemoryReport
from gpuprof.records.preview import Preview
from gpuprof.records.profile import Profile
from gpuprof.records.ranks import Ranks
from gpuprof.records.timing import (
    Checkpoint,
    DeviceTiming,
    MemoryChange,
    PoolChange,
    Section,
    Spread,
    Timing,
)

__all__ = [
    "Benchmark",
    "Checkpoint",
    "Comparison",
    "Device",
    "DeviceTiming",
    "Devices",
    "History",
    "MemoryChange",
    "MemoryReport",
    "PoolChange",
    "Preview",
    "Profile",
    "Ranks",
    "Section",
    "Spread",
    "Sweep",
    "Timing",
    "load",
]
