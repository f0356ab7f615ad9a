"""The frameworks' memory pools. Asking starts no framework and creates no context."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gpuprof.backend.driver import Driver
from gpuprof.backend.protocols import Handle
from gpuprof.frameworks import jax, torch
from gpuprof.records.memory import Pool

TORCH, CUPY, JAX = "torch", "CuPy", "JAX"


def primary_contexts(driver: Driver) -> dict[int, Handle]:
    """By device. A framework has no memory on any other."""
    found = {index: driver.primary_context(index) for index in range(driver.device_count() or 0)}
    return {index: context for index, context in found.items() if context is not None}


def read(driver: Driver, contexts: Mapping[int, Handle], note: Callable[[str], Any]) -> list[Pool]:
    pools: list[Pool] = []
    for name, reader in ((TORCH, _torch), (CUPY, _cupy), (JAX, _jax)):
        try:
            pools += reader(driver, contexts)
        except Exception as error:  # a custom allocator, or another thread's import under way
            note(f"{name}'s pool cannot be read: {str(error).strip():.200}")
    return [pool for pool in pools if pool.in_use_bytes or pool.cached_bytes or pool.peak_bytes]


def _torch(driver: Driver, contexts: Mapping[int, Handle]) -> Iterator[Pool]:
    for index in contexts if (cuda := torch.started()) else ():
        stats = cuda.memory_stats_as_nested_dict(index)
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        yield Pool(
            name=TORCH,
            device=index,
            in_use_bytes=allocated["current"],
            cached_bytes=reserved["current"] - allocated["current"],
            peak_bytes=allocated["peak"],
        )


def _cupy_pools() -> list[Any]:
    """The default one, and the one that the user has put in its place."""
    cupy = sys.modules.get("cupy")
    if cupy is None or not hasattr(cupy, "get_default_memory_pool"):
        return []
    default, chosen = cupy.get_default_memory_pool(), cupy.cuda.get_allocator()
    other = getattr(chosen, "__self__", default)
    return [default, other] if other is not default and hasattr(other, "used_bytes") else [default]


def _cupy(driver: Driver, contexts: Mapping[int, Handle]) -> Iterator[Pool]:
    for index, context in contexts.items() if (pools := _cupy_pools()) else ():
        # CuPy answers for the current device, and its own way to choose one creates contexts.
        with driver.inside(context):
            in_use = sum(pool.used_bytes() for pool in pools)
            cached = sum(pool.total_bytes() for pool in pools) - in_use
        yield Pool(name=CUPY, device=index, in_use_bytes=in_use, cached_bytes=max(cached, 0))


def _jax(driver: Driver, contexts: Mapping[int, Handle]) -> Iterator[Pool]:
    for device in backend.local_devices() if (backend := jax.started()) else ():
        if not (stats := device.memory_stats()):
            raise LookupError("its allocator keeps no count.")
        in_use = stats["bytes_in_use"]
        yield Pool(
            name=JAX,
            device=device.local_hardware_id,
            in_use_bytes=in_use,
            cached_bytes=max(stats.get("pool_bytes", 0) - in_use, 0),
            peak_bytes=stats.get("peak_bytes_in_use"),
            limit_bytes=stats.get("bytes_limit"),
        )


def reset_peaks(contexts: Mapping[int, Handle]) -> set[str]:
    """Returns the frameworks whose counters start afresh. Only torch's can."""
    if not (cuda := torch.started()):
        return set()
    for index in contexts:
        cuda.reset_peak_memory_stats(index)
    return {TORCH}


def empty_caches(driver: Driver, contexts: Mapping[int, Handle]) -> None:
    """JAX has no way to give its pool back."""
    for context in contexts.values():
        with driver.inside(context):
            if cuda := torch.started():
                cuda.empty_cache()
            for pool in _cupy_pools():
                pool.free_all_blocks()
