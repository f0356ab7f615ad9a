"""What changed between two explanations of a kernel, as tables for their comparison's report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpuprof.explaining.views import figures, stalls, summary
from gpuprof.formatting.sheet import Grid
from gpuprof.formatting.text import printable, shorten
from gpuprof.formatting.units import MISSING, format_time
from gpuprof.records.comparison import Comparison
from gpuprof.records.explanation import KernelExplanation

_MOST_KERNELS = 5
# A figure is shown once it has changed by this part of itself, or a share by this many points.
_NOTICEABLE, _NOTICEABLE_SHARE = 0.1, 0.05


def kernel_grids(comparison: Comparison, sides: Sequence[str]) -> list[Grid]:
    """One for each kernel that both sides explained. `sides` are the columns' headings."""
    both = [(pair.a, pair.b) for pair in comparison.kernels if pair.a and pair.b]
    return [
        Grid([_title(a, b), *sides], list(_rows(a, b)), words={0}) for a, b in both[:_MOST_KERNELS]
    ]


def _title(a: KernelExplanation, b: KernelExplanation) -> str:
    return ", then ".join(dict.fromkeys(shorten(summary.name(kernel), 26) for kernel in (a, b)))


def _rows(a: KernelExplanation, b: KernelExplanation) -> Iterator[list[str]]:
    yield ["one launch", format_time(a.duration_ms), format_time(b.duration_ms)]
    if a.bound or b.bound:
        yield ["bound by", *(summary.bound(kernel) or MISSING for kernel in (a, b))]
    yield ["findings", _findings(a), _findings(b)]
    if a.stalls or b.stalls:
        yield ["warps mostly", _main_stall(a), _main_stall(b)]
    for figure in (figures.MEMORY, figures.COMPUTE):
        if figure.of(a) or figure.of(b):
            yield [f"{figure.name}, of its peak", figure.of(a) or MISSING, figure.of(b) or MISSING]
    for title, group in figures.GROUPS.items():
        for figure in group:
            if _has_changed(figure, a, b):
                is_bare = figure.field in ("achieved_occupancy", "occupancy")
                name = f"{figure.name} {title.lower()}" if is_bare else figure.name
                yield [name, figure.of(a) or MISSING, figure.of(b) or MISSING]


def _findings(kernel: KernelExplanation) -> str:
    return printable(", ".join(finding.kind for finding in kernel.findings)) or "none"


def _main_stall(kernel: KernelExplanation) -> str:
    name = next(iter(kernel.stalls or ()), None)
    return MISSING if name is None else stalls.reason(name, kernel.shared_bytes).words


def _has_changed(figure: figures.Figure, a: KernelExplanation, b: KernelExplanation) -> bool:
    before, after = getattr(a, figure.field), getattr(b, figure.field)
    if figure.format is printable:
        return bool(before and after and before != after)
    if before is None or after is None:
        # Where only one side has counters, all of them would count as changed.
        return bool((before or after) and bool(a.metrics) == bool(b.metrics))
    if figure.format is figures.percent:
        return bool(abs(after - before) >= _NOTICEABLE_SHARE)
    return bool(abs(after - before) > _NOTICEABLE * max(before, after))
