"""One use of `%%cudatime` or `%cudatime`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from gpuprof.errors import GpuprofError
from gpuprof.magics import flags
from gpuprof.shell.output import show, will_display

NAME = "cudatime"


class CudaTime:
    def __init__(self, shell: Any, line: str) -> None:
        from gpuprof.measure.timer import MagicTimer  # not at the top, so that loading is quick

        self._shell = shell
        self._flags = flags.parse(line)
        self._timer = MagicTimer(self._flags.label)
        self.by_line = self._flags.lines

    def start(self) -> None:
        self._timer.start()

    def discard(self) -> None:
        self._timer.discard()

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
        self._report(succeeded=error is None)
        return self._timer.result if self._flags.output else value

    def _report(self, succeeded: bool) -> None:
        timing = self._timer.result
        if self._flags.variable:
            self._shell.user_ns[self._flags.variable] = timing
        shown_as_output = succeeded and self._flags.output and will_display(self._shell, NAME)
        if not self._flags.quiet and not shown_as_output:
            show(self._shell, timing)
