"""One use of `%%cudatime` or `%cudatime`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpuprof.errors import GpuprofError
from gpuprof.magics import flags
from gpuprof.magics.delivery import deliver

if TYPE_CHECKING:
    from gpuprof.records import Timing


class CudaTime:
    NAME, VERB, PARSER = "cudatime", "time", flags.timing_parser()

    def __init__(self, shell: Any, line: str) -> None:
        from gpuprof.measure.peaks import PoolWatch  # not at the top, so that loading is quick

        self._shell = shell
        self._flags = flags.parse(self.PARSER, line)
        self._timer = self._make_timer()
        self._pools = PoolWatch()
        self.by_line = self._flags.lines

    def _make_timer(self) -> Any:
        from gpuprof.measure.timer import MagicTimer

        return MagicTimer(self._flags.label)

    def _result(self) -> tuple[Any, Timing]:
        """The record, and what the history keeps of it."""
        timing = self._pools.added_to(self._timer.result)
        return timing, timing

    def start(self) -> None:
        self._pools.start(reset=self._flags.peak, sample=True)
        self._timer.start()

    def discard(self) -> None:
        self._timer.discard()
        self._pools.halt()

    def checkpoint(self, tag: str) -> None:
        self._timer.checkpoint(tag)

    def finish(self, error: BaseException | None, value: Any) -> Any:
        __tracebackhide__ = True
        try:
            self._timer.finish(error)
        except BaseException:
            with suppress(GpuprofError):  # interrupted too early to have a result
                self._report(succeeded=False)
            raise
        record = self._report(succeeded=error is None)
        return record if self._flags.output else value

    def _report(self, succeeded: bool) -> Any:
        from gpuprof.measure import history

        record, timing = self._result()
        history.add(timing, f"%%{self.NAME}", timing.label or history.cell_title())
        return deliver(self._shell, self.NAME, self._flags, record, succeeded)
