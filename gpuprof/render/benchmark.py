"""What the reports of a benchmark and a comparison say, and their plain text."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from gpuprof.analysis.comparison import TOTALS
from gpuprof.analysis.symbols import brief
from gpuprof.analysis.units import MISSING, format_duration, format_rate, format_share
from gpuprof.records.benchmark import Benchmark, Change, Comparison
from gpuprof.render.names import align, printable, shorten

BINS = 24
SHOWN_CHANGES = 12
_BLOCKS = "▁▂▃▄▅▆▇█"
_METHODS = {
    "cupti": "busy time from CUPTI",
    "events": "GPU elapsed from events",
    "host": "host time",
}


class Histogram(NamedTuple):
    low: str
    high: str
    heights: list[float]

    @property
    def blocks(self) -> list[str]:
        return [_BLOCKS[min(int(h * 8), 7)] if h else "\N{NO-BREAK SPACE}" for h in self.heights]


def histograms(*results: Benchmark) -> list[Histogram]:
    """On one axis. Outliers go in the end bins, so that they do not squeeze the rest into one."""
    lows, highs = zip(*map(_reach, results), strict=True)
    low, high = min(lows), max(highs)
    drawn = []
    for result in results:
        counts = [0] * BINS
        for ms in result.times_ms:
            place = (ms - low) / (high - low) if high > low else 0.5
            counts[max(0, min(int(place * BINS), BINS - 1))] += 1
        first = "≤ " * any(min(r.times_ms) < low for r in results) + format_duration(low)
        last = "≥ " * any(max(r.times_ms) > high for r in results) + format_duration(high)
        drawn.append(Histogram(first, last, [count / max(counts) for count in counts]))
    return drawn


def _reach(result: Benchmark) -> tuple[float, float]:
    ordered = sorted(result.times_ms)
    first, median, third = (ordered[(len(ordered) - 1) * i // 4] for i in (1, 2, 3))
    room = max(4 * (third - first), median / 20)
    return max(ordered[0], first - room), min(ordered[-1], third + room)


def figures(result: Benchmark) -> list[tuple[str, str]]:
    gpu, host = (
        ("GPU", format_duration(result.median_ms)),
        ("host", format_duration(result.host_ms)),
    )
    noise = "noise", format_share(result.noise)
    return [host, noise, gpu] if result.method == "host" else [gpu, noise, host]


def rates(result: Benchmark) -> str:
    share = f" ({result.peak_share:.0%} of the card's peak)" if result.peak_share else ""
    given = [format_rate(result.flops_per_s, "FLOP")] * (result.flops is not None)
    given += [format_rate(result.bytes_per_s, "B") + share] * (result.nbytes is not None)
    return " · ".join(given)


def method(result: Benchmark) -> str:
    count, launches = len(result.times_ms), result.launches
    samples = f"{count:,} sample{'s' * (count != 1)}" + f" of {result.number:,} calls" * (
        result.number > 1
    )
    parts = [f"Median of {samples}", _METHODS[result.method]]
    parts += [f"{printable(result.cache)} L2"] * (result.method != "host")
    parts += [f"{launches:,g} launch{'es' * (launches != 1)} a call"] if launches else []
    return " · ".join(parts)


def verdict(result: Benchmark) -> str:
    if not result.is_launch_bound or not (gpu_ms := result.median_ms):
        return ""
    return (
        f"Launch-bound: a call takes the host {result.host_ms / gpu_ms:.1f} times as long as the "
        "GPU, so in a loop the GPU would mostly wait."
    )


def benchmark_text(result: Benchmark) -> str:
    shown = [f"{name} {value}" for name, value in figures(result)]
    headline = " · ".join(filter(None, [*shown, rates(result), printable(result.device or "")]))
    (drawn,) = histograms(result)
    lines = [
        f"{printable(result.label)}: {headline}" if result.label else headline,
        f"{drawn.low} |{''.join(drawn.blocks)}| {drawn.high}",
        method(result),
        verdict(result),
    ]
    return "\n".join(filter(None, [*lines, *map(printable, result.notes)]))


def outcome(comparison: Comparison) -> str:
    a, b = (shorten(printable(label), 40) for label in (comparison.a_label, comparison.b_label))
    ratio = comparison.ratio
    if comparison.verdict == "same":
        return f"{b} takes the same time as {a}"
    if comparison.verdict not in ("faster", "slower"):
        return f"Undecided: {b} cannot be told from {a}"
    size = ""
    if ratio and (factor := max(ratio, 1 / ratio)):
        size = f"{factor:.2f}× " if factor >= 1.5 else f"{abs(ratio - 1):.1%} "
    return f"{b} is {size}{comparison.verdict} than {a}"


def evidence(comparison: Comparison) -> str:
    ratio = MISSING if comparison.ratio is None else f"{comparison.ratio:.4f}"
    interval = (
        " (95%: {:.4f} to {:.4f})".format(*comparison.interval) if comparison.interval else ""
    )
    times = " to ".join(map(format_duration, (comparison.a_ms, comparison.b_ms)))
    name = printable(TOTALS.get(comparison.by, comparison.by))
    return " · ".join(
        [f"{name} {times}", f"ratio {ratio}{interval}", *map(printable, comparison.devices)]
    )


def sides(comparison: Comparison) -> list[tuple[str, list[str], Histogram]]:
    if not comparison.a or not comparison.b:
        return []
    pair, labels = (comparison.a, comparison.b), (comparison.a_label, comparison.b_label)
    return [
        (
            printable(label),
            [
                format_duration(statistics.median(side.times_ms)),
                format_share(side.noise),
                format_duration(side.host_ms),
            ],
            drawn,
        )
        for label, side, drawn in zip(labels, pair, histograms(*pair), strict=True)
    ]


SIDE_COLUMNS = ("median", "noise", "host")
CHANGE_COLUMNS = ("a", "b", "change", "calls")


class ChangeRow(NamedTuple):
    name: str
    title: str
    cells: list[str]
    share: float  # of the largest change, with its sign


def changes(comparison: Comparison) -> dict[str, list[ChangeRow]]:
    titles = {"total": "Totals", "kernel": "Kernels and copies", "copy": "Kernels and copies"}
    groups: dict[str, list[Change]] = {}
    for change in comparison.changes:
        groups.setdefault(titles.get(change.kind, "Checkpoints and sections"), []).append(change)
    shown = {}
    for title, group in groups.items():
        largest = max(abs(change.change_ms) for change in group) or 1
        shown[title] = [_change(change, largest) for change in group[:SHOWN_CHANGES]]
        if rest := group[SHOWN_CHANGES:]:
            shown[title].append(ChangeRow(f"and {len(rest):,} smaller changes", "", [""] * 4, 0))
    return shown


def _change(change: Change, largest_ms: float) -> ChangeRow:
    sides = [(change.a_ms, change.a_calls), (change.b_ms, change.b_calls)]
    is_total = change.kind == "total"
    times = [
        "none" if calls is None and not is_total else format_duration(ms) for ms, calls in sides
    ]
    delta = change.change_ms
    sign = "+" if delta > 0 else "−" if delta < 0 else ""
    counts = "" if is_total else " to ".join(dict.fromkeys(f"{calls or 0:,}" for _, calls in sides))
    is_known = MISSING not in times
    cells = [*times, sign + format_duration(abs(delta)) if is_known else MISSING, counts]
    name = brief(change.name) if change.kind == "kernel" else change.name
    return ChangeRow(
        printable(name), printable(change.name[:1000]), cells, is_known * delta / largest_ms
    )


def comparison_text(comparison: Comparison) -> str:
    lines = [outcome(comparison), evidence(comparison)]
    if (pair := sides(comparison)) and comparison.a:
        rows = [
            [shorten(label), *cells, f"|{''.join(drawn.blocks)}|"] for label, cells, drawn in pair
        ]
        axis = f"{pair[0][2].low} to {pair[0][2].high}"
        lines += ["", *align([["", *SIDE_COLUMNS, axis], *rows], left={0, 4}), method(comparison.a)]
    table = []
    for title, group in changes(comparison).items():
        table += [
            [title, *CHANGE_COLUMNS],
            *([f"  {shorten(row.name)}", *row.cells] for row in group),
        ]
    lines += ["", *align(table, left={0}), ""] if table else []
    return "\n".join([*lines, *map(printable, comparison.notes)]).rstrip()
