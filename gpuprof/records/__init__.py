"""Plain, frozen data, and its file format."""

from gpuprof.records.device import Device, Devices
from gpuprof.records.file import load
from gpuprof.records.preview import Preview
from gpuprof.records.timing import Checkpoint, DeviceTiming, MemoryChange, Section, Spread, Timing

__all__ = [
    "Checkpoint",
    "Device",
    "DeviceTiming",
    "Devices",
    "MemoryChange",
    "Preview",
    "Section",
    "Spread",
    "Timing",
    "load",
]
