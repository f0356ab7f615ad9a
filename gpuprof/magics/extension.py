"""Registers the magics with IPython, and takes them away again."""

from __future__ import annotations

import inspect
import sys
from functools import partial
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from gpuprof.magics import cudatimeit as benching
from gpuprof.magics import flags
from gpuprof.magics import gpumem as watching
from gpuprof.magics import gpushow as showing
from gpuprof.magics.cudaprof import CudaProf
from gpuprof.magics.cudatime import CudaTime
from gpuprof.shell.cells import Cells
from gpuprof.shell.explainer import Explainer


def _document(magic: Any, parser: Any) -> None:
    magic.__doc__ = f"{inspect.cleandoc(magic.__doc__ or '')}\n\n{parser.format_help()}"


@magics_class
class GpuprofMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.cells = Cells(
            shell, {kind.NAME: partial(kind, shell) for kind in (CudaTime, CudaProf)}
        )
        self.explainer, self.tracking = Explainer(shell), watching.Tracking(shell)

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def cudatime(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> Any:
        """Time a cell or a statement on the GPU: every stream, any framework.

            %%cudatime --label step
            loss = model(x)
            gpuprof.checkpoint("forward")

            timing = %cudatime -o model(x)

        The code runs once, as it would without the magic, and the GPU is waited for at the end.
        """
        __tracebackhide__ = True
        return self._measure(CudaTime, line, cell, local_ns)

    _document(cudatime, CudaTime.PARSER)

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def cudaprof(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> Any:
        """Show which line and which kernel took the time: every stream, any framework.

            %%cudaprof -v profile
            loss = model(x)
            loss.backward()

            %cudaprof --follow mymodel model(x)

        The code runs once, as it would without the magic, while CUPTI traces it.
        """
        __tracebackhide__ = True
        return self._measure(CudaProf, line, cell, local_ns)

    _document(cudaprof, CudaProf.PARSER)

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def cudatimeit(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> Any:
        """Run code many times, and give the GPU's time for one run, to a fraction of a microsecond.

            %cudatimeit --flops 2*n**3 a @ b

            %%cudatimeit x = original.clone()
            x.sort()

        As in %%timeit, code on the first line of a cell runs before each sample and is not counted,
        and what the code assigns is not kept.
        """
        __tracebackhide__ = True
        return benching.run(self.shell, line, cell, local_ns)

    _document(cudatimeit, benching.PARSER)

    def _measure(
        self, kind: type[CudaTime], line: str, cell: str | None, local_ns: dict[str, Any] | None
    ) -> Any:
        __tracebackhide__ = True
        if cell is None:
            line, cell = flags.split(line)
        flags.parse(kind.PARSER, line)
        if not cell.strip():
            raise UsageError(
                f"Nothing to {kind.VERB}. Write %{kind.NAME} CODE, or put code under %%{kind.NAME}."
            )
        return self.cells.execute(kind.NAME, line, cell, local_ns)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def gpushow(self, line: str, local_ns: dict[str, Any] | None = None) -> Any:
        """Draw an array of any framework, reduced on its device.

            %gpushow x
            %gpushow features[0] --cmap magma --region 0:64,0:64

        The flags may stand before or after the expression.
        """
        __tracebackhide__ = True
        return showing.run(self.shell, line, local_ns)

    _document(gpushow, showing.PARSER)

    @line_magic
    def gpumem(self, line: str) -> Any:
        """Show who holds the GPUs' memory: each framework's pool, and the variables in it.

        %gpumem
        %gpumem --release
        """
        return watching.show_memory(self.shell, line, self.explainer)

    _document(gpumem, watching.MEMORY)

    @line_magic
    def gpudash(self, line: str) -> None:
        """Open the dashboard: live readings, memory, timings, arrays and properties.

        %gpudash
        %gpudash --track
        """
        watching.show_dashboard(self.shell, line, self.tracking)

    _document(gpudash, watching.DASHBOARD)

    @line_magic
    def gpuinfo(self, line: str) -> Any:
        """List the CUDA devices and their properties, without initialising CUDA.

        %gpuinfo
        cards = %gpuinfo
        """
        from gpuprof.toolbox.devices import devices

        if line.partition("#")[0].strip():
            raise UsageError("%gpuinfo takes no arguments. For one card, use gpuprof.devices()[i].")
        return devices()


def load(shell: Any) -> None:
    unload(shell)
    magics = GpuprofMagics(shell)
    shell.register_magics(magics)
    magics.cells.install()
    magics.explainer.install()


def unload(shell: Any) -> None:
    manager = shell.magics_manager
    if magics := manager.registry.pop(GpuprofMagics.__name__, None):
        magics.cells.uninstall()
        magics.explainer.uninstall()
        magics.tracking.turn(False)
        for kind, names in magics.magics.items():
            for name in names:
                manager.magics[kind].pop(name, None)
        shell.configurables.remove(magics)
        if stages := sys.modules.get("gpuprof.widgets.stage"):
            stages.close_all()
