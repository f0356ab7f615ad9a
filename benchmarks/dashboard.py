"""What an open dashboard and tracking cost in a real kernel, and the sampler's memory."""

from __future__ import annotations

import ast
import gc
import itertools
import operator
import statistics
import threading
import tracemalloc
from dataclasses import replace
from pathlib import Path
from typing import Any

from jupyter_client.manager import start_new_kernel

import gpuprof
from benchmarks import table
from benchmarks.magics import STOPWATCH
from gpuprof.backend.system import install, system
from gpuprof.measure.monitor import INTERVAL_S, monitor
from gpuprof.records.readings import COLUMNS

PAIRS = 15
CELLS = 40

# The host's own speed drifts by more than the effect, so each lap is also held against the median
# of its own short steps, which the sampler seldom touches.
SETUP = """
import statistics, time, torch, gpuprof
%load_ext gpuprof
tiny = torch.zeros(1, device="cuda")

def lap():
    steps, end = [], time.perf_counter() + 2
    while (began := time.perf_counter()) < end:
        for _ in range(100):
            tiny.add_(1)
        steps.append(time.perf_counter() - began)
    return statistics.mean(steps), statistics.mean(steps) / statistics.median(steps)

def pair(dashboard):
    dashboard.live._answer(None, {"view": "", "shows": True}, [])
    time.sleep(0.1)  # past the sampler's start
    watched = lap()
    dashboard.live._answer(None, {"view": "", "shows": False}, [])
    return [a / b - 1 for a, b in zip(watched, lap())]
"""


def in_a_kernel() -> None:
    manager, client = start_new_kernel(cwd=str(Path(__file__).parents[1]))

    def run(cell: str, answer: str = "None") -> Any:
        options = {"user_expressions": {"x": answer}, "output_hook": id, "timeout": 300}
        reply = client.execute_interactive(cell, **options)["content"]
        assert reply["status"] == "ok", reply
        return ast.literal_eval(reply["user_expressions"]["x"]["data"]["text/plain"])

    def cell_ms(setting: str) -> float:
        run(setting)
        for _ in range(CELLS):
            run("pass")
        return statistics.median(run("", f"laps[-{CELLS}:]"))

    try:
        run(STOPWATCH), run(SETUP)
        pairs = run("dashboard = gpuprof.Dashboard()", f"[pair(dashboard) for _ in range({PAIRS})]")
        run("dashboard.close()")
        costs = [cell_ms("%gpudash --track -q") - cell_ms("%gpudash --no-track") for _ in range(5)]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    rows = []
    for i, name in enumerate(("by the laps' times", "by each lap's mean step over its median")):
        low, middle, high = statistics.quantiles(map(operator.itemgetter(i), pairs))
        spread = f"{middle:+.1%} (quartiles {low:+.1%}, {high:+.1%})"
        rows.append(
            [f"A launch-bound loop, {name}", spread, f"1%: {table.verdict(middle <= 0.01)}"]
        )
    added_ms = statistics.median(costs)
    rows.append(["Tracking a cell", f"{added_ms:.2f} ms", table.against(added_ms, 1)])
    table.show("What watching costs", ["Case", "Cost", "Target"], rows)


def an_hour() -> None:
    """Real readings on a clock that jumps one interval at each look."""
    libraries, ticks = system().libraries, itertools.count()
    install(replace(libraries, now_ns=lambda: next(ticks) * round(INTERVAL_S * 1e9 / 2)))
    rows, first = [], threading.Event()
    with gpuprof.Dashboard() as dashboard:
        dashboard.live.observe(lambda _: first.set(), "_window")
        first.wait(10)
        tracemalloc.start()
        for minutes in (10, 50, 60):
            for _ in range(round(minutes * 60 / INTERVAL_S)):
                monitor().sample()
            gc.collect()
            rows.append(tracemalloc.get_traced_memory()[0] / 1024)
        tracemalloc.stop()
    install(libraries)
    header = ["After 10 minutes", "After an hour", "After two", "An hour's samples, if kept"]
    kept_kib = 3600 / INTERVAL_S * len(COLUMNS) * 8 / 1024
    cells = [f"{kib:.0f}" for kib in (*rows, kept_kib)]
    table.show("An open dashboard's memory, in KiB", header, [cells])


def main() -> None:
    in_a_kernel()
    an_hour()
