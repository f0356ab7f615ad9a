"""Plain, frozen data, and its file format."""

from gpuprof.records.device import Device, Devices
from gpuprof.records.file import load
from gpuprof.records.timing import Checkpoint, DeviceTiming, MemoryChange, Section, Spread, Timing

__all__ = [
    "Checkpoint",
    "Device",
    "DeviceTiming",
    "Devices",
    "MemoryChange",
    "Section",
    "Spread",
    "Timing",
    "load",
]
