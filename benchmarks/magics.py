"""What the magics add to a cell, on the clock of a real Jupyter kernel."""

from __future__ import annotations

import ast
import statistics
from pathlib import Path

from jupyter_client.manager import start_new_kernel

from benchmarks import table

KERNELS = 3
CELLS = 100

# The clock runs from the kernel's receiving a cell to its reply, so all transforming and drawing
# is inside.
STOPWATCH = """
import time
laps = []
def _clocked(kernel=get_ipython().kernel):
    handle = kernel.shell_handlers["execute_request"]
    async def timed(*args):
        began = time.perf_counter()
        await handle(*args)
        laps.append((time.perf_counter() - began) * 1e3)
    kernel.shell_handlers["execute_request"] = timed
_clocked()
"""
SETUP = "import gpuprof; from notebooks.spin import Spinner; spin = Spinner()"
DISPLAY = "display('x')"
BREAKDOWN = """
for name in "abc":
    with gpuprof.section(name):
        gpuprof.checkpoint(name)
"""


def one_kernel() -> list[float]:
    manager, client = start_new_kernel(cwd=str(Path(__file__).parents[1]))

    def lap_ms(cell: str) -> float:
        reply = client.execute_interactive(cell, output_hook=lambda message: None, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        asked = client.execute_interactive("", user_expressions={"lap": "laps[-1:]"}, timeout=120)
        return sum(
            ast.literal_eval(asked["content"]["user_expressions"]["lap"]["data"]["text/plain"])
        )

    def added_ms(magic: str, body: str) -> float:
        return statistics.median(lap_ms(f"{magic}\n{body}") - lap_ms(body) for _ in range(CELLS))

    try:
        lap_ms(STOPWATCH)
        empty_ms = min(lap_ms("pass") for _ in range(5))
        load_ms = lap_ms("%load_ext gpuprof") - empty_ms
        lap_ms(SETUP)
        first_ms = lap_ms("%%cudatime\npass") - empty_ms
        later = [
            ("%%cudatime", "pass"),
            ("%%cudatime", BREAKDOWN),
            ("%%time", "pass"),
            (DISPLAY, "pass"),
        ]
        return [load_ms, first_ms, *(added_ms(*case) for case in later)]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def main() -> None:
    targets = {
        "`%load_ext gpuprof`": 50,
        "the first `%%cudatime`": None,
        "a later `%%cudatime`": 2,
        "the same, with three sections and three checkpoints": 2,
        "`%%time`": None,
        f"`{DISPLAY}`": None,
    }
    added = map(statistics.median, zip(*(one_kernel() for _ in range(KERNELS)), strict=True))
    rows = [
        [name, f"{ms:.2f}", table.against(ms, target)]
        for (name, target), ms in zip(targets.items(), added, strict=True)
    ]
    table.show("Time added to a cell, in ms", ["Magic", "Added", "Target"], rows)
