"""`memory()` beside each framework's own count and nvidia-smi, and how long it takes."""

from __future__ import annotations

import gc
import os
import subprocess
import warnings

import torch

import gpuprof
from benchmarks import table
from benchmarks.previews import wall_ms

MIB = 1 << 20
TENSORS = 10_000


def accuracy() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import cupy
    import jax

    kept = [torch.ones(1 << 30, device="cuda"), cupy.ones(1 << 28), jax.numpy.ones(3 << 28)]
    torch.ones(1 << 28, device="cuda"), cupy.ones(1 << 26), kept[2].block_until_ready()
    report = gpuprof.memory(device=0)
    query = ["--query-gpu=memory.used,memory.reserved", "--format=csv,noheader,nounits"]
    smi = subprocess.check_output(
        ["nvidia-smi", *query, "-i", gpuprof.devices()[0].uuid], text=True
    )
    used, reserved = (int(mib) * MIB for mib in smi.split(","))
    pool, stats = cupy.get_default_memory_pool(), jax.devices()[0].memory_stats()
    theirs = {
        "torch in use": torch.cuda.memory_allocated(),
        "torch cached": torch.cuda.memory_reserved() - torch.cuda.memory_allocated(),
        "CuPy in use": pool.used_bytes(),
        "CuPy cached": pool.free_bytes(),
        "JAX in use": stats["bytes_in_use"],
        "JAX cached": stats["pool_bytes"] - stats["bytes_in_use"],
    }
    ours = {part.name: part.nbytes for part in report.parts}
    pairs = [(name, ours.get(name, 0), count, 2 * MIB) for name, count in theirs.items()]
    pairs.append(
        (
            "used, against nvidia-smi's used and reserved",
            report.used_bytes,
            used + reserved,
            used / 100,
        )
    )
    rest = report.used_bytes - ours["driver's reserve"]
    pairs.append(("used less the reserve, against its used", rest, used, used / 100))
    rows = [
        [name, f"{a / MIB:,.1f}", f"{b / MIB:,.1f}", table.verdict(abs(a - b) <= slack)]
        for name, a, b, slack in pairs
    ]
    table.show(
        "Three frameworks in one process, in MiB", ["Part", "gpuprof", "Theirs", "2 MiB; 1%"], rows
    )


def by_the_collector() -> int:
    """The usual recipe, which finds no names."""
    with warnings.catch_warnings(action="ignore"):
        return sum(x.nbytes for x in gc.get_objects() if torch.is_tensor(x) and x.is_cuda)


def speed() -> None:
    tensors = [torch.empty(1024, device="cuda") for _ in range(TENSORS)]
    layers = (torch.nn.Linear(8, 8, device="cuda") for _ in range(TENSORS // 2))
    namespaces = {
        "as variables": {f"x{i}": tensor for i, tensor in enumerate(tensors)},
        "in a list": {"tensors": tensors},
        "as a model's parameters": {"model": torch.nn.Sequential(*layers)},
    }
    rows = []
    for name, names in namespaces.items():
        ms = wall_ms(lambda names=names: gpuprof.memory(names=names)._repr_html_(), 7)
        rows.append([f"`%gpumem`, {name}", f"{ms:.0f}", table.against(ms, 200)])
    rows.append(["a scan of `gc.get_objects()`", f"{wall_ms(by_the_collector, 3):.0f}", ""])
    table.show("Finding 10,000 tensors", ["Way", "ms", "Target"], rows)


def main() -> None:
    accuracy()
    speed()
    gpuprof.memory(release=True)
