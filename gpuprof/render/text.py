"""Records as plain text."""

from __future__ import annotations

from functools import singledispatch

from gpuprof.records import Device, Devices, History, MemoryReport, Preview, Timing
from gpuprof.records.memory import Shortage
from gpuprof.records.readings import Snapshot
from gpuprof.render import charts, history, memory
from gpuprof.render.devices import listing
from gpuprof.render.names import shorten
from gpuprof.render.preview import caption
from gpuprof.render.timing import report


@singledispatch
def to_text(record: object) -> str:
    raise TypeError(f"{type(record).__name__} is not a record.")


@to_text.register
def _timing(timing: Timing) -> str:
    shown = report(timing)
    figures = [f"{name} {value}" for name, value in shown.figures]
    headline = " · ".join(filter(None, [*figures, shown.device]))
    lines = [f"{shown.label}: {headline}" if shown.label else headline]
    lines += [f"  {line}" for line in (*shown.per_device, *shown.pools)]
    if shown.verdict:
        lines.append(shown.verdict)
    table: list[list[str]] = []
    for title, group in shown.groups.items():
        table.append([title, *shown.total_columns, "", *shown.spread_columns])
        table += [
            ["  " * (line.depth + 1) + shorten(line.name), *line.totals, line.bar, *line.spread]
            for line in group
        ]
    if table:
        lines += ["", *_align(table, left={0, len(shown.total_columns) + 1})]
        lines += [""] * bool(shown.notes)
    return "\n".join(lines + shown.notes)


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
        blocks.append("\n".join([heading, *_align(table, left={0, 1}), *card.notes]))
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
        blocks.append("\n".join([headline, *_align(parts, left={0, 2})]))
    if shown.holders:
        rows = [[f"  {shorten(row.name)}", row.size, row.detail] for row in shown.holders]
        more = [f"  and {len(shown.more_holders)} more"] * bool(shown.more_holders)
        blocks.append("\n".join(["Holders", *_align(rows, left={0, 2}), *more]))
    return "\n\n".join(filter(None, [*blocks, "\n".join(shown.notes)]))


@to_text.register
def _history(results: History) -> str:
    rows = [
        [line.cell, shorten(line.title), *line.figures, history.GROWING * line.keeps_growing]
        for line in history.lines(results, history.SHOWN)
    ]
    table = _align([["Cell", "result", *history.COLUMNS, ""], *rows], {0, 1, 5}) if rows else []
    return "\n".join(filter(None, [*table, history.remark(results, history.SHOWN)]))


@to_text.register
def _snapshot(snapshot: Snapshot) -> str:
    cards = [f"{card.label}. {charts.summary(card)}" for card in snapshot.readings]
    return "\n\n".join([*cards, to_text(snapshot.memory), to_text(snapshot.history)])


def _align(table: list[list[str]], left: set[int]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[i]) if i in left else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in table
    ]
