"""`explain` beside Nsight Compute: the same figures, the right findings, and how soon."""

from __future__ import annotations

import csv
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

from cuda.bindings import driver

import gpuprof
from benchmarks import table
from benchmarks.flawed_kernels import Pairs
from benchmarks.operators import llama_step
from benchmarks.turns import alone
from gpuprof.explaining import metrics
from gpuprof.explaining.replays import Replays
from gpuprof.records.explanation import KernelExplanation

TAKES_TURNS = True
NCU = ["ncu", "--clock-control", "none"]
FLAWED_KERNELS = """
from benchmarks.flawed_kernels import Pairs
for pair in Pairs().values():
    pair.flawed()
"""
ONE_KERNEL = """
import torch
torch.empty(1 << 28, device="cuda").mul_(2)
torch.cuda.synchronize()
"""
EXPLAINED = """
import time, torch, gpuprof
x, taken = torch.empty(1 << 28, device="cuda").mul_(2), []
for _ in range(2):
    began = time.perf_counter()
    assert gpuprof.explain(lambda: x.mul_(2)).kernels[0].bound == "memory"
    taken.append(time.perf_counter() - began)
print(taken)
"""
PROCESSES = 3
SHARES = {
    "memory_share": metrics.MEMORY,
    "compute_share": metrics.COMPUTE,
    "achieved_occupancy": metrics.OCCUPANCY,
}
BYTES = "dram__bytes.sum"


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def ncu(script: str, *options: str) -> str:
    command = [*NCU, *options, sys.executable, "-c", script]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def ncu_figures(*names: str) -> dict[str, dict[str, float]]:
    """For each flawed kernel, by its name."""
    as_table = "--csv", "--page", "raw", "--print-units", "base", "--print-kernel-base", "function"
    lines = ncu(FLAWED_KERNELS, *as_table, "--metrics", ",".join(names)).splitlines()
    _units, *rows = csv.DictReader(line for line in lines if line.startswith('"'))
    return {row["Kernel Name"]: {n: float(row[n].replace(",", "")) for n in names} for row in rows}


def drivers_occupancy(launch: Any) -> float:
    ((context, function),) = launch.func.__self__._functions.items()
    block = launch.args[1]
    threads = math.prod(block) if isinstance(block, tuple) else block
    with context.entered():
        ask = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor
        _, blocks = ask(function.handle, threads, launch.keywords["shared_bytes"])
    return float(blocks * threads / context.device.max_threads_per_multiprocessor)


def time_to_the_answer() -> None:
    rounds = []
    with alone():
        for _ in range(PROCESSES):
            ours = json.loads(subprocess.check_output([sys.executable, "-c", EXPLAINED]))
            theirs_s, report = seconds(lambda: ncu(ONE_KERNEL))
            assert "Memory Throughput" in report
            rounds.append([*ours, theirs_s])
    columns = list(zip(*rounds, strict=True))
    first_s, _, theirs_s = map(statistics.median, columns)
    first, again, theirs = (
        f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in columns
    )
    row = [first, again, table.against(first_s, 2), theirs]
    row += [f"{theirs_s / first_s:.1f}×: {table.verdict(theirs_s >= 5 * first_s)}"]
    header = ["First call", "Second call", "Target", "ncu", "Five times sooner"]
    table.show("Seconds until the answer, for doubling 1 GiB in torch", header, [row])


def findings(pairs: Pairs, ours: dict[str, KernelExplanation]) -> None:
    rows = []
    for kind, pair in pairs.items():
        flawed, mended = (ours[launch.func.__self__.name] for launch in pair)
        flawed_ms, mended_ms = (gpuprof.bench(each, repeat=10).median_ms or 0 for each in pair)
        first = flawed.findings[0] if flawed.findings else None
        left = [finding.kind for finding in mended.findings]
        is_met = first is not None and first.kind == kind and kind not in left
        rows.append(
            [
                kind,
                f"{flawed.bound}, {first and first.kind}",
                f"{mended.bound}, {', '.join(left) or 'none'}",
                f"{first.speedup:.1f}×" if first else "",
                f"{flawed.most_speedup:.1f}×",
                f"{flawed_ms / mended_ms:.1f}×",
                table.verdict(is_met),
            ]
        )
    header = [
        "Flaw",
        "Bound, first finding",
        "The twin's",
        "Estimate",
        "Most",
        "Measured",
        "Target",
    ]
    table.show("Flawed kernels and their twins", header, rows)


def agreement(pairs: Pairs, ours: dict[str, KernelExplanation]) -> None:
    with alone():
        # With other metrics beside them, ncu reads a few MiB more of written bytes.
        bytes_alone, theirs = ncu_figures(BYTES), ncu_figures(BYTES, *SHARES.values())
    rows = []
    for launch in (pair.flawed for pair in pairs.values()):
        name = launch.func.__self__.name
        kernel, reference = ours[name], theirs[name]
        traffic = bytes_alone[name][BYTES], reference[BYTES]
        errors = [(kernel.dram_bytes or 0) / nbytes - 1 for nbytes in traffic]
        points = [100 * getattr(kernel, f) - reference[metric] for f, metric in SHARES.items()]
        rows.append(
            [
                name,
                table.verdict(kernel.occupancy == drivers_occupancy(launch)),
                *(f"{nbytes / 2**20:.1f}" for nbytes in traffic),
                *(f"{error:+.1%}: {table.verdict(abs(error) <= 0.05)}" for error in errors),
                *(f"{each:+.1f}" for each in points),
                table.verdict(max(map(abs, points)) <= 5),
            ]
        )
    header = ["Kernel", "Occupancy is the driver's", "ncu's DRAM MiB, alone", "with the shares"]
    header += ["Ours within 5% of the first", "of the second"]
    header += ["Memory", "Compute", "Achieved occupancy", "Within 5 points"]
    table.show("Differences from ncu", header, rows)


def a_models_step() -> None:
    step = llama_step("cuda", 512, 8, (4, 256))
    step(), step()
    with alone():
        with gpuprof.Profiler(lines=False) as profiler:
            step()
        taken_s, why = seconds(lambda: gpuprof.explain(step))
    launches = sum(kernel.calls for kernel in profiler.result.kernels)
    counted = sum(kernel.bound is not None for kernel in why.kernels)
    row = [f"{launches:,}", str(why.kernel_count), f"{counted} of {len(why.kernels)}"]
    row += [f"{why.kernel_ms:.1f}", f"{profiler.result.kernel_ms:.1f}", f"{taken_s:.1f}"]
    header = ["Launches", "Kernels", "With counters", "Kernel ms", "A profile's", "Seconds"]
    table.show("A small Llama's training step", header, [row])


def flawed_kernels() -> None:
    pairs = Pairs()
    launches = [launch for pair in pairs.values() for launch in pair]
    # Source lines would double the time, and no table shows them.
    with alone(), mock.patch.object(Replays, "sample", return_value=None):
        why = gpuprof.explain(lambda: [launch() for launch in launches], kernel="*")
    ours = {kernel.short_name: kernel for kernel in why.kernels}
    with alone():
        findings(pairs, ours)
    agreement(pairs, ours)


def main() -> None:
    time_to_the_answer()
    flawed_kernels()
    a_models_step()
