"""Records as plain text."""

from __future__ import annotations

from dataclasses import replace
from functools import singledispatch

from gpuprof.records import Device, Devices, History, MemoryReport, Preview, Profile, Ranks, Timing
from gpuprof.records.memory import Shortage
from gpuprof.records.readings import Snapshot
from gpuprof.render import benchmark, charts, history, memory, sweep
from gpuprof.render.devices import listing
from gpuprof.render.names import align, printable, shorten
from gpuprof.render.preview import caption
from gpuprof.render.timing import Report, report


@singledispatch
def to_text(record: object) -> str:
    raise TypeError(f"{type(record).__name__} is not a record.")


to_text.register(benchmark.benchmark_text)
to_text.register(benchmark.comparison_text)
to_text.register(sweep.sweep_text)


@to_text.register
def _timing(timing: Timing) -> str:
    shown = report(timing)
    figures = [f"{name} {value}" for name, value in shown.figures]
    headline = " · ".join(filter(None, [*figures, shown.device]))
    lines = [f"{shown.label}: {headline}" if shown.label else headline]
    lines += [f"  {line}" for line in (*shown.per_device, *shown.pools)]
    if shown.verdict:
        lines.append(shown.verdict)
    if table := _breakdown(shown):
        lines += ["", *table]
        lines += [""] * bool(shown.notes)
    return "\n".join(lines + shown.notes)


def _breakdown(shown: Report) -> list[str]:
    table: list[list[str]] = []
    for title, group in shown.groups.items():
        table.append([title, *shown.total_columns, "", *shown.spread_columns])
        table += [
            ["  " * (line.depth + 1) + shorten(line.name), *line.totals, line.bar, *line.spread]
            for line in group
        ]
    return align(table, left={0, len(shown.total_columns) + 1})


@to_text.register
def _profile(profile: Profile) -> str:
    if profile.busy_ms is None:
        return _timing(replace(profile.timing, notes=profile.notes))
    from gpuprof.render import profile_text

    shown = report(profile.timing)
    last = [*shown.pools, *map(printable, profile.notes)]
    blocks = [*profile_text.blocks(profile, shown), _breakdown(shown), last]
    return "\n\n".join("\n".join(block) for block in blocks if block)


@to_text.register
def _ranks(record: Ranks) -> str:
    from gpuprof.render import ranks

    return ranks.to_text(record)


@to_text.register
def _devices(devices: Device | Devices) -> str:
    shown = listing(devices)
    blocks = ["\n".join([shown.count, *shown.notes])] if shown.count else []
    for card in shown.cards:
        table = []
        for title, properties in card.groups.items():
            table.append([f"  {title}", ""])
            table += [[f"    {name}", value] for name, value in properties.items()]
        heading = f"{card.title} · {card.summary}"
        blocks.append("\n".join([heading, *align(table, left={0, 1}), *card.notes]))
    return "\n\n".join(blocks)


@to_text.register
def _preview(preview: Preview) -> str:
    shown = caption(preview)
    figures = [f"{figure.name} {figure.value}" for figure in shown.figures]
    headline = " · ".join([shown.title, *figures, shown.device])
    first = f"{shown.label}: {headline}" if shown.label else headline
    return "\n".join([first, shown.method, *shown.notes])


@to_text.register
def _memory(record: MemoryReport | Shortage) -> str:
    shown = memory.listing(record)
    blocks = ["\n".join(filter(None, [shown.headline, *shown.advice]))]
    for card in shown.cards:
        headline = " · ".join([*(f"{name} {size}" for name, size in card.figures), card.label])
        parts = [[f"  {shorten(part.name)}", part.size, part.bar] for part in card.parts]
        blocks.append("\n".join([headline, *align(parts, left={0, 2})]))
    if shown.holders:
        rows = [[f"  {shorten(row.name)}", row.size, row.detail] for row in shown.holders]
        more = [f"  and {len(shown.more_holders)} more"] * bool(shown.more_holders)
        blocks.append("\n".join(["Holders", *align(rows, left={0, 2}), *more]))
    return "\n\n".join(filter(None, [*blocks, "\n".join(shown.notes)]))


@to_text.register
def _history(results: History) -> str:
    rows = [
        [line.cell, shorten(line.title), *line.figures, history.GROWING * line.keeps_growing]
        for line in history.lines(results, history.SHOWN)
    ]
    table = align([["Cell", "result", *history.COLUMNS, ""], *rows], {0, 1, 5}) if rows else []
    return "\n".join(filter(None, [*table, history.remark(results, history.SHOWN)]))


@to_text.register
def _snapshot(snapshot: Snapshot) -> str:
    cards = [f"{printable(card.label)}. {charts.summary(card)}" for card in snapshot.readings]
    return "\n\n".join([*cards, to_text(snapshot.memory), to_text(snapshot.history)])
