"""The records of a device's vital signs over time, and of a dashboard that was closed."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass

from gpuprof.records import views
from gpuprof.records.history import History
from gpuprof.records.memory import MemoryReport

COLUMNS = (
    "time_s",
    "utilisation_percent",
    "used_bytes",
    "power_w",
    "temperature_c",
    "clock_mhz",
    "memory_clock_mhz",
    "throttle_bits",
)
# NVML's reasons for holding clocks down, without those that only mean idle or set on purpose.
THROTTLES = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "heat",
    0x40: "heat (hardware)",
    0x80: "power brake",
}


@dataclass(frozen=True, kw_only=True)
class Readings:
    """`rows` are doubles, one for each of COLUMNS. NaN is a missing reading."""

    label: str
    rows: bytes
    limits: dict[str, float]  # by column, where the device states one
    reasons: dict[str, str]  # by column, why the latest is missing
    lost: str | None = None  # why no worker reads this card any more

    def column(self, name: str) -> list[float | None]:
        values = array("d", self.rows)[COLUMNS.index(name) :: len(COLUMNS)]
        return [None if math.isnan(value) else value for value in values]


@dataclass(frozen=True)
class CellSpan:
    name: str
    start_s: float
    end_s: float | None  # None while it runs


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Snapshot(views.Shown):
    readings: tuple[Readings, ...]
    cells: tuple[CellSpan, ...]
    memory: MemoryReport
    history: History
