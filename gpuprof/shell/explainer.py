"""Explains a cell's out-of-memory error, below its traceback."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from gpuprof.shell import output


class Explainer:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self.is_on = True

    def install(self) -> None:
        self._shell.events.register("post_run_cell", self._after_cell)

    def uninstall(self) -> None:
        self._shell.events.unregister("post_run_cell", self._after_cell)

    def _after_cell(self, result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        if error is None or not self.is_on:
            return
        from gpuprof.frameworks.shortages import recognise

        # A second traceback, ours, would bury the one that matters.
        with suppress(Exception):
            if failure := recognise(error):
                from gpuprof.shell.memory import explain

                if shortage := explain(failure):
                    output.show(self._shell, shortage)
