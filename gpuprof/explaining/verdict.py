"""What bounds a kernel, how near it is to the card's limit, and the most that could be gained."""

from __future__ import annotations

import math
from dataclasses import replace

from gpuprof.formatting.text import counted
from gpuprof.formatting.units import format_time
from gpuprof.records.device import CardLimits
from gpuprof.records.explanation import KernelExplanation

# From this share of its peak on, a unit is what holds a kernel back. Nsight Compute uses it too.
BUSY = 0.6
# A grid of fewer waves leaves most of the card's places for warps empty.
FEW_WAVES = 0.5
# A kernel this short spends most of its time starting and ending.
SHORT_MS = 0.005
_EMPTY_KERNEL_MS = 0.002
# A launch this many times shorter than its kernel's average does not stand for the others.
_UNTYPICAL = 2

_WAITS = {
    "long_scoreboard": "for global memory",
    "short_scoreboard": "for shared memory or special functions",
    "barrier": "for each other at barriers",
    "wait": "for their own previous instruction",
    "math_pipe_throttle": "for an arithmetic unit",
    "lg_throttle": "for a place in the queue to global memory",
    "mio_throttle": "for a place in the queue to shared memory and special functions",
    "membar": "at memory fences",
    "no_instruction": "for instructions to be fetched",
}


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def times(speedup: float) -> str:
    return f"{speedup:.1f}×" if speedup < 10 else f"{speedup:,.0f}×"


def limit_share(kernel: KernelExplanation) -> float | None:
    if kernel.memory_share is None or kernel.compute_share is None:
        return None
    return max(kernel.memory_share, kernel.compute_share)


def with_verdict(kernel: KernelExplanation, card: CardLimits | None) -> KernelExplanation:
    """The kernel has its findings already, since mending one may gain more than the limit says."""
    if not (share := limit_share(kernel)):
        return replace(kernel, verdict=_from_the_launch(kernel))
    bound, cause = _bound(kernel, share, card)
    speedup = 1 / max(share, shortest_share(kernel))
    gain = f"the same work could be at most {times(speedup)} as fast"
    if speedup < 1.1:
        gain = "the same work could take at most a tenth less time"
    if kernel.findings and (mended := kernel.findings[0].speedup or 0) > speedup:
        speedup = mended
        gain = f"without its main flaw it could be up to {times(speedup)} as fast"
    elif kernel.duration_ms < SHORT_MS and bound == "too-little-work":
        gain = (
            f"merging it into another kernel would save at most {format_time(kernel.duration_ms)}"
        )
    if (average_ms := kernel.total_ms / kernel.calls) > _UNTYPICAL * kernel.duration_ms:
        lengths = f"{format_time(kernel.duration_ms)}, where it averages {format_time(average_ms)}"
        cause = f"Only for an untypical launch of {lengths}: b{cause[1:]}"
    verdict = f"{cause}, at {percent(share)} of the card's limit; {gain}."
    return replace(kernel, bound=bound, limit_share=share, most_speedup=speedup, verdict=verdict)


def _bound(kernel: KernelExplanation, share: float, card: CardLimits | None) -> tuple[str, str]:
    if share >= BUSY and share == kernel.memory_share:
        return "memory", f"Bound by memory ({_busiest_memory(kernel, share)})"
    if share >= BUSY:
        units = {"the tensor cores": kernel.tensor_share, "float64": kernel.float64_share}
        busiest = [unit for unit, used in units.items() if (used or 0) >= 0.9 * share]
        return "compute", f"Bound by compute ({busiest[0]})" if busiest else "Bound by compute"
    if kernel.duration_ms < SHORT_MS:
        return "too-little-work", "Bound by too little work (it ends almost as it starts)"
    if card and kernel.grid and has_small_grid(kernel, card):
        blocks = counted(math.prod(kernel.grid), "block")
        return "too-little-work", f"Bound by too little work (only {blocks})"
    reasons = [reason for reason in kernel.stalls or () if "selected" not in reason]
    if wait := reasons and _WAITS.get(reasons[0]):
        return "latency", f"Bound by latency (its warps wait {wait})"
    return "latency", "Bound by latency"


def _busiest_memory(kernel: KernelExplanation, share: float) -> str:
    # L2's own share includes its links, and is often above the memory's.
    if (kernel.dram_share or 0) >= 0.95 * share:
        return "DRAM"
    if (kernel.l1_share or 0) > (kernel.l2_share or 0):
        return "the L1 cache and shared memory"
    return "the L2 cache"


def shortest_share(kernel: KernelExplanation) -> float:
    """The share of its time that a kernel with no work at all would take."""
    return min(_EMPTY_KERNEL_MS / kernel.duration_ms, 1) if kernel.duration_ms else 1


def has_small_grid(kernel: KernelExplanation, card: CardLimits) -> bool:
    if kernel.waves is not None:
        return kernel.waves < FEW_WAVES
    return bool(kernel.grid and math.prod(kernel.grid) < FEW_WAVES * card.multiprocessors)


def _from_the_launch(kernel: KernelExplanation) -> str:
    unknown = "Without counters, what bounds it is not known"
    if kernel.occupancy is None or kernel.waves is None:
        return f"{unknown}."
    limit = f" (limited by {kernel.occupancy_limit})" if kernel.occupancy_limit else ""
    if kernel.waves < 1:
        filled = f"its grid fills {percent(kernel.waves)} of the card"
    else:
        filled = f"its grid fills the card {kernel.waves:,.1f} times over"
    occupancy = percent(kernel.occupancy)
    return f"{unknown}; its launch allows {occupancy} occupancy{limit}, and {filled}."
