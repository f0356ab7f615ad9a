"""A traced profile as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from gpuprof.records import Profile
from gpuprof.render import profile as says
from gpuprof.render import strips
from gpuprof.render.names import align, shorten
from gpuprof.render.timing import Report

_WIDTH, _STRIP = 100, 72


def blocks(profile: Profile, report: Report) -> Iterator[list[str]]:
    figures = [f"{name} {value}" for name, value in says.figures(profile)]
    headline = " · ".join(filter(None, [*figures, report.device]))
    parts = " · ".join(f"{part.name} {part.time} ({part.percent})" for part in says.parts(profile))
    first = f"{report.label}: {headline}" if report.label else headline
    yield [first, *filter(None, [parts, says.verdict(profile)])]
    for number, remark in enumerate(says.remarks(profile), 1):
        where = [f"{remark.place}  {shorten(remark.source, 80)}"] * bool(remark.place)
        words = textwrap.wrap(f"{remark.evidence} {remark.advice}", _WIDTH - 3)
        title = f"{number}. {remark.title}, up to {remark.stake}"
        yield [title, *(f"   {line}" for line in (*where, *words))]
    yield _source(profile)
    yield _kernels(profile)
    if copies := [[f"  {row.name}", *row.cells] for row in says.copies(profile)]:
        yield align([["Copies", *says.COPY_COLUMNS], *copies], left={0})
    if profile.timeline and (profile.kernels or profile.copies):
        lanes, _ = strips.strips(profile.timeline)
        drawn = [
            [f"  {s.name}", f"|{s.text(_STRIP)}|"] for s in lanes if s.kind in ("host", "stream")
        ]
        yield [f"Timeline of {strips.reach(profile.timeline)}", *align(drawn, left={0, 1})]


def _source(profile: Profile) -> list[str]:
    table: list[list[str]] = []
    blank = [""] * len(says.LINE_COLUMNS)
    for file, rows in says.source(profile).items():
        if file or not table:
            table.append([file[-56:], *(blank if table else says.LINE_COLUMNS)])
        for row in rows:
            first, *others = (shorten(line, 50) for line in row.name.split("\n"))
            table.append([f"{row.number:>4}  {first}", row.cells[0], row.bar, *row.cells[2:]])
            table += [[f"      {line}", *blank] for line in others]
    return align(table, left={0, 2})


def _kernels(profile: Profile) -> list[str]:
    rows = [
        [f"  {shorten(row.name, 44)}", *row.cells[:-1], *row.details]
        for row in says.kernels(profile)[: says.SHOWN_KERNELS]
    ]
    more = len(profile.kernels) - len(rows)
    header = ["Kernels", *says.KERNEL_COLUMNS[:-1], *says.LAUNCH_COLUMNS]
    return (
        [*align([header, *rows], left={0}), *[f"  and {more:,} more"] * bool(more)] if rows else []
    )
