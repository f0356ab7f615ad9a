"""How far each tool's reading is from a kernel of known length."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import partial

import torch
from cupyx.profiler import benchmark
from triton.testing import do_bench

import gpuprof
from benchmarks import table
from notebooks.spin import Spinner

Work = Callable[[], None]
REPEATS = {1: 300, 10: 50, 100: 5, 1000: 2}


def with_gpuprof(work: Work, repeats: int) -> list[float]:
    readings = []
    for _ in range(repeats):
        with gpuprof.Timer() as timer:
            work()
        assert timer.result.gpu_ms is not None
        readings.append(timer.result.gpu_ms)
    return readings


def with_torch(work: Work, repeats: int) -> list[float]:
    readings = []
    for _ in range(repeats):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        torch.cuda.synchronize()
        readings.append(start.elapsed_time(end))
    return readings


def with_cupyx(work: Work, repeats: int) -> list[float]:
    return list(benchmark(work, name="spin", n_repeat=repeats, n_warmup=0).gpu_times[0] * 1e3)


def with_triton(work: Work, repeats: int) -> list[float]:
    # It runs 8 times at least. A longer budget would queue thousands of the spins it cannot see.
    return list(do_bench(work, warmup=0, rep=0, return_mode="all"))


def main() -> None:
    spin = Spinner()
    first, second = spin.stream(), spin.stream()
    places = {"default stream": [0], "side stream": [first], "two streams": [first, second]}
    tools = [with_gpuprof, with_torch, with_cupyx, with_triton]

    def launch(ms: float, streams: list[object]) -> None:
        for stream in streams:
            spin(ms, stream)

    for tool in tools:
        tool(partial(launch, 0.1, [0, first, second]), 3)
    rows = []
    for place, streams in places.items():
        for ms, repeats in REPEATS.items():
            errors_us = []
            for tool in tools:
                spin.wait()
                errors_us.append(
                    [(t - ms) * 1e3 for t in tool(partial(launch, ms, streams), repeats)]
                )
            worst_us = max(errors_us[0], key=abs)
            ours, *peers = map(statistics.median, errors_us)
            cells = [f"{error:+,.0f}" for error in (ours, worst_us, *peers)]
            rows.append([place, f"{ms} ms", *cells, table.verdict(abs(ours) <= ms * 10 + 30)])
    spin.wait()
    header = ["Work on", "Spin", "gpuprof", "its worst", "torch events", "cupyx", "do_bench"]
    table.show("Median error, in µs", [*header, "1% + 30 µs"], rows)
