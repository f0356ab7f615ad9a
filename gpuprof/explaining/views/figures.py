"""A kernel's evidence: each figure with its name, and its meaning for someone new to GPUs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpuprof.explaining.views import stalls
from gpuprof.explaining.views.stalls import WARP
from gpuprof.formatting.text import bar, printable
from gpuprof.formatting.units import (
    MISSING,
    format_bytes,
    format_copy_rate,
    format_flop_rate,
    format_waves,
    three_digits,
)
from gpuprof.records.explanation import KernelExplanation

_MOST_STALLS, _LEAST_STALL = 4, 0.03
_MULTIPROCESSOR = (
    "A multiprocessor is one of the card's many cores, each of which runs whole blocks."
)
_SECTORS = (
    "Memory is fetched in sectors of 32 bytes. This is how many of them one warp's {} touches. "
    f"{WARP} Neighbouring float32 values take 4, neighbouring float4 values 16, and scattered "
    "values 32."
)


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def blocks(share: float) -> str:
    """What stands for a bar where styles are stripped."""
    return bar(max(share, 0))


class Figure(NamedTuple):
    """`field` is a `KernelExplanation`'s."""

    field: str
    name: str
    format: Callable[[Any], str]
    meaning: str

    def of(self, kernel: KernelExplanation) -> str | None:
        value = getattr(kernel, self.field)
        return None if value is None else self.format(value)


class Row(NamedTuple):
    name: str
    value: str
    meaning: str


MEMORY = Figure(
    "memory_share",
    "memory",
    percent,
    "How busy the busiest part of the memory system was: the card's main memory, its L2 cache or "
    "the L1 caches. Near 100%, only moving less, or in better order, makes the kernel faster.",
)
COMPUTE = Figure(
    "compute_share",
    "compute",
    percent,
    "How busy the busiest unit that runs instructions was. Near 100%, only fewer or cheaper "
    "instructions make the kernel faster. If this and memory are both low, it mostly waits.",
)
GROUPS = {
    "Main memory": (
        Figure(
            "dram_share",
            "DRAM busy",
            percent,
            "DRAM is the card's main memory, where arrays live. This is the share of its peak "
            "bandwidth that was used. A plain copy of a large array reaches about 90%.",
        ),
        Figure("bytes_per_s", "DRAM rate", format_copy_rate, "Bytes read and written in a second."),
        Figure(
            "dram_read_bytes",
            "DRAM read",
            format_bytes,
            "What came from main memory. Far more than the size of the inputs means that they "
            "are read more than once. Less means that they were in the cache.",
        ),
        Figure(
            "dram_write_bytes",
            "DRAM written",
            format_bytes,
            "What went to main memory. Results still in the cache at the end are missing.",
        ),
    ),
    "Caches": (
        Figure(
            "l2_share",
            "L2 busy",
            percent,
            "The L2 cache stands between main memory and all the multiprocessors. If it is far "
            "busier than DRAM, the same bytes pass through it often, or in small pieces. It "
            "counts the cache's links too, so it can be above the figure for memory.",
        ),
        Figure(
            "l2_hit_rate",
            "L2 hits",
            percent,
            "The accesses that the L2 cache answered without main memory. A kernel that reads each "
            "value once has few, and that is no flaw.",
        ),
        Figure(
            "l1_share",
            "L1 busy",
            percent,
            "Each multiprocessor has a small, fast memory, which is its L1 cache and its shared "
            "memory. Scattered accesses and bank conflicts keep it busy.",
        ),
        Figure(
            "l1_hit_rate",
            "L1 hits",
            percent,
            "The accesses that a multiprocessor's own cache answered. A kernel that reads each "
            "value once has few, and that is no flaw.",
        ),
    ),
    "Accesses": (
        Figure(
            "load_sectors_per_request", "sectors per load", three_digits, _SECTORS.format("load")
        ),
        Figure(
            "store_sectors_per_request", "sectors per store", three_digits, _SECTORS.format("store")
        ),
        Figure(
            "sector_use",
            "bytes used",
            percent,
            "Memory is fetched in sectors of 32 bytes. This is the share of those bytes that the "
            "threads asked for. It is 100% when neighbouring threads take neighbouring values.",
        ),
        Figure(
            "bank_conflict_share",
            "bank conflicts",
            percent,
            "Shared memory has 32 banks, and threads that want different words of one bank must "
            "take turns. This is the share of its turns that were such repeats.",
        ),
        Figure(
            "local_bytes",
            "local memory",
            format_bytes,
            "What each thread keeps in slow memory, for want of registers (a spill), or because "
            "it indexes an array of its own at run time. It is best at 0.",
        ),
        Figure(
            "local_traffic_bytes",
            "local traffic",
            format_bytes,
            "What all the threads read from and wrote to local memory, which holds their spills.",
        ),
    ),
    "Compute": (
        Figure(
            "flops_per_s",
            "arithmetic",
            format_flop_rate,
            "Floating-point operations in a second. A multiply-add counts as two.",
        ),
        Figure(
            "tensor_share",
            "tensor cores",
            percent,
            "How busy the units for matrix products were. They are many times as fast as the plain "
            "ones, and of no use for other work.",
        ),
        Figure(
            "float64_share",
            "float64",
            percent,
            "How busy the units for double precision were. They are 2 to 64 times slower than "
            "float32's. A constant such as 0.5 without its f is enough to use them.",
        ),
        Figure(
            "divergence",
            "divergence",
            percent,
            f"{WARP} Where they take different branches, each waits while the others run theirs. "
            "This is the share that sat out the average instruction.",
        ),
        Figure(
            "active_share",
            "multiprocessors at work",
            percent,
            f"{_MULTIPROCESSOR} This is the share of the time for which the average one had any.",
        ),
    ),
    "Occupancy": (
        Figure(
            "achieved_occupancy",
            "achieved",
            percent,
            "A multiprocessor holds many warps, and runs one while the others wait for memory. "
            f"This is the share of its places for them that were taken. {WARP}",
        ),
        Figure(
            "occupancy",
            "theoretical",
            percent,
            "The share of a multiprocessor's places for threads that this kernel can fill. More "
            "threads hide more waiting for memory. A tuned matmul is fast with few.",
        ),
        Figure(
            "occupancy_limit",
            "limited by",
            printable,
            "What keeps more blocks from fitting on one multiprocessor.",
        ),
        Figure(
            "registers",
            "registers",
            str,
            "The values that each thread keeps at hand. A multiprocessor has 65,536 for all its "
            "threads, so the more each takes, the fewer threads fit.",
        ),
        Figure(
            "shared_bytes",
            "shared memory",
            format_bytes,
            "The fast memory that each block's threads share. The more it takes, the fewer fit.",
        ),
        Figure(
            "waves",
            "waves",
            format_waves,
            "How many times over the grid's blocks fill the card. Below 1, part of the card has no "
            "work. At 1.1, the second wave is nine tenths empty.",
        ),
    ),
}


def groups(kernel: KernelExplanation) -> dict[str, list[Row]]:
    """By title. A figure that the kernel lacks is left out, and so is a group of only those."""
    found = {title: rows(kernel, figures) for title, figures in GROUPS.items()}
    found["Warps' time"] = _stalls(kernel)
    return {title: group for title, group in found.items() if group}


def rows(kernel: KernelExplanation, figures: Sequence[Figure]) -> list[Row]:
    if kernel.shared_bytes == 0:  # the card counts a few turns even so
        figures = [figure for figure in figures if figure.field != "bank_conflict_share"]
    values = ((figure, figure.of(kernel)) for figure in figures)
    return [Row(figure.name, value, figure.meaning) for figure, value in values if value]


def _stalls(kernel: KernelExplanation) -> list[Row]:
    most = list((kernel.stalls or {}).items())[:_MOST_STALLS]
    shown = ((name, share) for name, share in most if share >= _LEAST_STALL)
    reasons = ((stalls.reason(name, kernel.shared_bytes), share) for name, share in shown)
    return [Row(why.words, percent(share), f"{why.meaning} {WARP}") for why, share in reasons]


def counters(kernel: KernelExplanation, names: Sequence[str]) -> list[tuple[str, str]]:
    """Those that the user asked for, by NVIDIA's names. Empty if the kernel was not replayed."""
    if kernel.metrics is None:
        return []
    return [(printable(name), counter_value(kernel.metrics.get(name))) for name in names]


def counter_value(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}" if abs(value) >= 1000 or not value % 1 else f"{value:.4g}"
