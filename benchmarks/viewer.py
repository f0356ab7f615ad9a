"""What a viewer costs a loop in a real Jupyter kernel, and the frames that reach the client."""

from __future__ import annotations

import json
import statistics
import time
from pathlib import Path
from typing import Any

from jupyter_client.manager import start_new_kernel

from benchmarks import table
from benchmarks.turns import alone

TAKES_TURNS = True

# `x` is noise that changes at each step, which is the hardest picture to compress.
SETUP = """
import io, time, torch, gpuprof
from IPython.display import Image
from matplotlib.figure import Figure
from benchmarks.operators import llama_step
from notebooks.spin import Spinner
spin, x, tiny = Spinner(), torch.rand(2048, 2048, device="cuda"), torch.zeros(1, device="cuda")
train = llama_step("cuda", 512, 8, (4, 256))

def queued(ms=1):
    x.uniform_(), spin(ms)

def waiting(ms=1):
    queued(ms), torch.cuda.synchronize()

def launching():
    x.uniform_()
    for _ in range(LAUNCHES):
        tiny.add_(1)

def training():
    x.uniform_(), train()

def loop(step, update, steps):
    for count in (steps // 10 + 1, steps):  # the first of these opens the viewer
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(count):
            step()
            update(x)
    torch.cuda.synchronize()
    print([began, time.perf_counter()])

def imshow_16_times_a_second():
    handle, due = display(display_id=True), 0
    def update(x):
        nonlocal due
        if time.perf_counter() > due:
            figure, png = Figure(), io.BytesIO()
            figure.subplots().imshow(x.cpu())
            figure.savefig(png, format="png")
            handle.update(Image(png.getvalue()))
            due = time.perf_counter() + 1 / 16
    return update

def launches_per_ms():
    began = time.perf_counter()
    for _ in range(20_000):
        tiny.add_(1)
    return round(20 / (time.perf_counter() - began))

waiting(), training(), training(), tiny.add_(1), Figure().savefig(io.BytesIO())
gpuprof.Viewer(x)
"""
VIEWER = "gpuprof.Viewer().update"
# The step, how many make a loop, the update, and the pairs of loops. The host's speed varies from
# moment to moment, so a loop that it bounds needs many short pairs.
CASES = {
    "1 ms on the GPU, waited for": ("waiting", 500, VIEWER, 4),
    "1 ms on the GPU, never waited for": ("queued", 500, VIEWER, 2),
    "1 ms of tiny launches": ("launching", 500, VIEWER, 8),
    "the same, with fps=4": ("launching", 750, "gpuprof.Viewer(fps=4).update", 8),
    "0.1 ms on the GPU, waited for": ("lambda: waiting(0.07)", 5000, VIEWER, 2),
    "A small Llama's training step": ("training", 16, VIEWER, 8),
    "the first, with imshow for the viewer": ("waiting", 300, "imshow_16_times_a_second()", 1),
}


def main() -> None:
    manager, client = start_new_kernel(cwd=str(Path(__file__).parents[1]))

    def run(code: str) -> tuple[Any, list[float]]:
        """What it printed, and when each frame arrived."""
        printed, arrivals = [], []

        def receive(message: dict[str, Any]) -> None:
            if message["content"].get("name") == "stdout":
                printed.append(message["content"]["text"])
            elif message["buffers"] or "image/png" in message["content"].get("data", {}):
                arrivals.append(time.perf_counter())

        reply = client.execute_interactive(code, output_hook=receive, timeout=300)
        assert reply["content"]["status"] == "ok", reply["content"]
        return json.loads("".join(printed) or "0"), arrivals

    def row(name: str, step: str, steps: int, update: str, pairs: int) -> list[str]:
        steps_ms, slower, gaps_s = [], [], []
        for _ in range(pairs):
            (began, ended), _ = run(f"loop({step}, id, {steps})")
            alone_s = ended - began
            (began, ended), arrivals = run(f"loop({step}, {update}, {steps})")
            steps_ms.append(alone_s / steps * 1e3)
            slower.append((ended - began) / alone_s - 1)
            during = [at for at in arrivals if began < at < ended]  # both processes have one clock
            gaps_s += map(float.__sub__, during[1:], during)
        median, fps = statistics.median(slower), 1 / statistics.mean(gaps_s)
        low, _, high = statistics.quantiles(slower, method="inclusive") if pairs > 1 else slower * 3
        cells = [name, f"{statistics.median(steps_ms):.2f}", f"{median:+.1%}"]
        cells += [f"{low:+.1%} to {high:+.1%}", f"{fps:.1f}", f"{max(gaps_s) * 1e3:.0f}"]
        return [*cells, table.verdict(median <= 0.03), table.verdict(fps >= 15)]

    try:
        run(SETUP)
        with alone():
            run("LAUNCHES = launches_per_ms()")
            rows = [row(name, *case) for name, case in CASES.items()]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    header = ["Step", "ms", "Slower", "Quartiles", "Frames a second", "Longest gap, ms", "3%", "15"]
    table.show("A viewer of 2048² float32, updated at every step", header, rows)
