"""A timed region that also keeps when each checkpoint and section was, for a timeline."""

from __future__ import annotations

from gpuprof.analysis.lanes import Stretch
from gpuprof.measure.run import Run, Span
from gpuprof.measure.scope import Scope
from gpuprof.measure.tracks import Mark

MOST_SPANS = 20_000


class SpannedRun(Run):
    def __init__(self, label: str | None, scope: Scope) -> None:
        super().__init__(label, scope)
        self.spans: list[Stretch] = []
        self.lost_spans = False

    @property
    def origin_ns(self) -> int:
        return self._start_ns

    def elapsed_ns(self) -> int:
        return self._now_ns() - self._start_ns

    def checkpoint(self, tag: str) -> None:
        with self._lock:
            since_ns = self._last_ns
            super().checkpoint(tag)
            self._keep(tag, 0, since_ns, self._last_ns)

    def _close(self, span: Span, now_ns: int, mark: Mark | None) -> None:
        if span.row and span.counts:
            self._keep(span.name, span.row.depth, span.start_ns, now_ns)
        super()._close(span, now_ns, mark)

    def _keep(self, name: str, depth: int, start_ns: int, end_ns: int) -> None:
        if len(self.spans) < MOST_SPANS:
            self.spans.append(
                Stretch(name, depth, start_ns - self._start_ns, end_ns - self._start_ns)
            )
        else:
            self.lost_spans = True
