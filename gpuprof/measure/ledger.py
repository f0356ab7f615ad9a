"""Adds up a timer's checkpoints and sections as the GPU reaches them, in bounded memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from gpuprof.analysis.series import EXACT_UP_TO, Series
from gpuprof.measure import notes
from gpuprof.measure.tracks import BATCH, Mark
from gpuprof.records import Checkpoint, Section

MAX_NAMES = 1000
MAX_DEPTH = 20
OTHER = "(other names)"


class Row:
    """All the calls of one checkpoint or section."""

    __slots__ = ("children", "depth", "gpu", "host", "missed_first", "name")

    def __init__(self, name: str, depth: int) -> None:
        self.name = name
        self.depth = depth
        self.children: dict[str, Row] = {}
        self.host = Series()
        self.gpu = Series()
        self.missed_first = False

    def figures(self) -> dict[str, Any]:
        return {
            "calls": self.host.count,
            "gpu_calls": self.gpu.count,
            "gpu_ms": self.gpu.total_ms if self.gpu.count else None,
            "host_ms": self.host.total_ms,
            "gpu_spread": self.gpu.spread(first_is_known=not self.missed_first),
            "host_spread": self.host.spread(),
        }


class Ledger:
    """Callers hold the contexts' lock."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self.checkpoints = Row("", 0)
        self.sections = Row("", 0)
        self._names = 0
        self._waiting: deque[tuple[Row, Mark, Mark]] = deque()
        self._until_settling = BATCH

    def row(self, parent: Row, name: str) -> Row | None:
        """None for a section nested too deep."""
        if row := parent.children.get(name):
            return row
        if parent.depth >= MAX_DEPTH:
            self._note(notes.TOO_DEEP.format(limit=MAX_DEPTH))
            return None
        if self._names >= MAX_NAMES:
            self._note(notes.TOO_MANY_NAMES.format(limit=MAX_NAMES, other=OTHER))
            if parent.name == OTHER:
                return None
            name = OTHER
        if name not in parent.children:
            self._names += 1
            parent.children[name] = Row(name, parent.depth + 1)
        return parent.children[name]

    def add(self, row: Row, host_ns: int, start: Mark | None, end: Mark | None) -> None:
        recent = row.host.recent
        recent.append(host_ns / 1e6)
        if start is not None and end is not None and start.clock is end.clock:
            self._waiting.append((row, start, end))
            self._until_settling -= 1
            if not self._until_settling:
                self.settle()
        elif row.host.count == 1:
            row.missed_first = True
        if len(recent) > EXACT_UP_TO:
            row.host.fold()
            row.gpu.fold()

    def settle(self, closing: bool = False) -> None:
        """Book the intervals whose marks have times by now."""
        self._until_settling = BATCH
        waiting = self._waiting
        while waiting:
            row, start, end = waiting[0]
            start_ms, end_ms = start.ms, end.ms
            if start_ms is not None and end_ms is not None and end_ms >= start_ms:
                row.gpu.recent.append(end_ms - start_ms)
            elif end_ms is None and not closing:
                return
            elif not row.gpu.count:
                row.missed_first = True
            waiting.popleft()

    def close(self) -> tuple[tuple[Checkpoint, ...], tuple[Section, ...]]:
        self.settle(closing=True)
        rows = self.checkpoints.children.values()
        return tuple(Checkpoint(tag=r.name, **r.figures()) for r in rows), _sections(self.sections)


def _sections(parent: Row) -> tuple[Section, ...]:
    each = (
        Section(name=row.name, children=_sections(row), **row.figures())
        for row in parent.children.values()
    )
    return tuple(section for section in each if section.calls or section.children)
