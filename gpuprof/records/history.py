"""The record of a kernel's results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import overload

from gpuprof.records import views
from gpuprof.records.timing import Timing


@dataclass(frozen=True, kw_only=True)
class Entry:
    """`number` counts all results so far, and `cell` is the n of In[n]."""

    number: int
    cell: int | None
    source: str  # the magic, "Timer", "Profiler" or "tracked"
    title: str
    keeps_growing: bool
    record: Timing | None  # None only in a dashboard, while the GPU is still at it


@dataclass(frozen=True, repr=False)
class History(views.Shown, Sequence[Timing]):
    """The latest results, oldest first. `entries` also tells where each came from."""

    entries: tuple[Entry, ...] = ()

    @overload
    def __getitem__(self, index: int) -> Timing: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Timing]: ...
    def __getitem__(self, index: int | slice) -> Timing | Sequence[Timing]:
        return [entry.record for entry in self.entries if entry.record][index]

    def __len__(self) -> int:
        return sum(entry.record is not None for entry in self.entries)
