"""Records as plain text."""

from __future__ import annotations

from functools import singledispatch

from gpuprof.records import Device, Devices, Preview, Timing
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
    lines += [f"  {line}" for line in shown.per_device]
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


def _align(table: list[list[str]], left: set[int]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(
            cell.ljust(widths[i]) if i in left else cell.rjust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in table
    ]
