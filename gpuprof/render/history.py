"""What a list of results says, for the text and the HTML to lay out."""

from __future__ import annotations

from typing import NamedTuple

from gpuprof.analysis.units import format_bytes, format_duration
from gpuprof.records import History, Timing
from gpuprof.records.history import Entry
from gpuprof.render.names import printable

COLUMNS = ("GPU elapsed", "host", "memory")
SHOWN, SHOWN_IN_PANEL = 20, 100
GROWING = "keeps growing"


class Line(NamedTuple):
    number: int
    cell: str
    title: str
    source: str
    figures: tuple[str, ...]
    keeps_growing: bool
    is_ready: bool


def lines(history: History, most: int) -> list[Line]:
    """The newest first."""
    return [_line(entry) for entry in history.entries[: -most - 1 : -1]]


def remark(history: History, most: int) -> str:
    if not history.entries:
        return "No results yet. Time a cell with %%cudatime, or every cell with %gpudash --track."
    count = len(history.entries) - most
    return f"gpuprof.history().entries has {count:,} earlier ones." if count > 0 else ""


def _line(entry: Entry) -> Line:
    timing, figures = entry.record, ("running", "", "")
    if timing:
        times = map(format_duration, (timing.gpu_ms, timing.host_ms))
        figures = (next(times), next(times), format_bytes(_change(timing), signed=True))
    cell, title = f"[{entry.cell}]" if entry.cell else "", printable(entry.title) or "(no label)"
    return Line(entry.number, cell, title, entry.source, figures, entry.keeps_growing, bool(timing))


def _change(timing: Timing) -> int | None:
    """In use by the frameworks, or where none is in use, on the card."""
    if timing.pools:
        return sum(pool.change_bytes for pool in timing.pools)
    return timing.memory.change_bytes if timing.memory else None
