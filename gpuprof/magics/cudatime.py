"""One use of `%%cudatime` or `%cudatime`."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gpuprof.errors import GpuprofError
from gpuprof.magics import flags
from gpuprof.shell.output import show, will_display

if TYPE_CHECKING:
    from gpuprof.records import Timing

NAME = "cudatime"


class CudaTime:
    def __init__(self, shell: Any, line: str) -> None:
        # Not at the top, so that loading is quick.
        from gpuprof.measure.peaks import PoolWatch
        from gpuprof.measure.timer import MagicTimer

        self._shell = shell
        self._flags = flags.parse(line)
        self._timer = MagicTimer(self._flags.label)
        self._pools = PoolWatch()
        self.by_line = self._flags.lines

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
        timing = self._report(succeeded=error is None)
        return timing if self._flags.output else value

    def _report(self, succeeded: bool) -> Timing:
        from gpuprof.measure import history

        timing = self._pools.added_to(self._timer.result)
        history.add(timing, f"%%{NAME}", timing.label or history.cell_title())
        if self._flags.variable:
            self._shell.user_ns[self._flags.variable] = timing
        shown_as_output = succeeded and self._flags.output and will_display(self._shell, NAME)
        if not self._flags.quiet and not shown_as_output:
            show(self._shell, timing)
        return timing
