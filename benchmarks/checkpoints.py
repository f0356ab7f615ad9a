"""What a checkpoint costs the host, with the reading of its events included."""

from __future__ import annotations

import statistics
import timeit
import tracemalloc

import torch

import gpuprof
from benchmarks import table

CALLS = 20_000
ROUNDS = 11


def cost_us(statement: str, **names: object) -> float:
    scope = {"gpuprof": gpuprof, "torch": torch, **names}
    return (
        timeit.timeit(statement, "import gc; gc.enable()", number=CALLS, globals=scope)
        / CALLS
        * 1e6
    )


def cost_in_timer_us(statement: str) -> float:
    with gpuprof.Timer() as timer:
        cost = cost_us(statement, timer=timer)
    (row,) = timer.result.checkpoints or timer.result.sections
    assert row.gpu_calls == CALLS, "marks were skipped, which would flatter the cost"
    return cost


def held_kib(checkpoints: int) -> float:
    with gpuprof.Timer() as timer:
        tracemalloc.start()
        for _ in range(checkpoints):
            timer.checkpoint("tick")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / 1024


def main() -> None:
    torch.zeros(1, device="cuda")
    torch_event = "torch.cuda.Event(enable_timing=True).record()"
    cases = {
        f"`{torch_event}`": lambda: cost_us(torch_event),
        "`timer.checkpoint(tag)`": lambda: cost_in_timer_us("timer.checkpoint('x')"),
        "`gpuprof.checkpoint(tag)`": lambda: cost_in_timer_us("gpuprof.checkpoint('x')"),
        "the same, with no timer running": lambda: cost_us("gpuprof.checkpoint('x')"),
        "a section (two marks)": lambda: cost_in_timer_us("with timer.section('x'): pass"),
        "a decorated call": lambda: cost_us("f()", f=gpuprof.Timer()(lambda: None)),
    }
    # Interleaved, so that a slow spell of the machine falls on all alike.
    rounds = [[case() for case in cases.values()] for _ in range(ROUNDS)]
    costs = [statistics.median(column) for column in zip(*rounds, strict=True)]
    targets = [None, costs[0] / 2, costs[0] / 2, 0.2, None, None]
    rows = [
        [name, f"{cost:.2f}", f"{target:.2f}: {table.verdict(cost <= target)}" if target else ""]
        for name, cost, target in zip(cases, costs, targets, strict=True)
    ]
    table.show("Host cost, in µs", ["Call", "Cost", "Target"], rows)
    rows = [[f"{count:,}", f"{held_kib(count):.0f}"] for count in (10_000, 1_000_000)]
    table.show("Python memory at its peak, in KiB", ["Checkpoints", "Peak"], rows)
