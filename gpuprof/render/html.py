"""Records as static HTML, which still reads well where styles are stripped, as on GitHub."""

from __future__ import annotations

import functools
from collections.abc import Container
from dataclasses import replace
from typing import Any

import jinja2
from markupsafe import Markup

from gpuprof.records import (
    Benchmark,
    Comparison,
    Device,
    Devices,
    History,
    MemoryReport,
    Preview,
    Profile,
    Ranks,
    Sweep,
    Timing,
)
from gpuprof.records.history import Entry
from gpuprof.records.memory import Shortage
from gpuprof.records.readings import Snapshot
from gpuprof.render import benchmark, charts, history, memory, palette, sweep
from gpuprof.render.devices import listing
from gpuprof.render.names import printable, shorten
from gpuprof.render.preview import caption
from gpuprof.render.timing import report

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("gpuprof.render"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(printable=printable, shorten=shorten)


@functools.cache
def style(name: str = "style.css") -> Markup:
    return Markup(" ".join(_templates.get_template(name).render(palette=palette).split()))


def template(name: str) -> jinja2.Template:
    return _templates.get_template(name)


def to_html(record: object) -> str:
    return _html(record, style())


def inner_html(record: object) -> Markup:
    """For a place that has the style sheet already."""
    return Markup(_html(record, ""))


def panel(name: str, *arguments: Any) -> Markup:
    return Markup(getattr(_templates.get_template("panels.html").module, name)(*arguments))


@functools.singledispatch
def _html(record: object, style: str) -> str:
    raise TypeError(f"{type(record).__name__} is not a record.")


@_html.register
def _timing(timing: Timing, style: str) -> str:
    return _templates.get_template("timing.html").render(style=style, report=report(timing))


@_html.register
def _profile(profile: Profile, sheet: str) -> str:
    if profile.busy_ms is None:
        return _timing(replace(profile.timing, notes=profile.notes), sheet)
    from gpuprof.render import png, strips
    from gpuprof.render import profile as says

    return _templates.get_template("profile.html").render(
        style=sheet + style("profile.css"),
        profile=profile,
        report=report(profile.timing),
        says=says,
        strips=strips,
        data_url=png.data_url,
    )


@_html.register
def _ranks(record: Ranks, sheet: str) -> str:
    from gpuprof.render import ranks

    template = _templates.get_template("ranks.html")
    return template.render(style=sheet + style("profile.css"), ranks=record, says=ranks)


@_html.register
def _benchmark(result: Benchmark | Comparison, sheet: str) -> str:
    name = "benchmark.html" if isinstance(result, Benchmark) else "comparison.html"
    sheet = Markup(sheet) + style("benchmark.css")
    return _templates.get_template(name).render(style=sheet, result=result, says=benchmark)


@_html.register
def _sweep(result: Sweep, sheet: str) -> str:
    from gpuprof.render.png import data_url

    plot = data_url(sweep.to_png(result)) if sweep.can_plot(result) else None
    sheet = Markup(sheet) + style("benchmark.css")
    return _templates.get_template("sweep.html").render(
        style=sheet, result=result, says=sweep, plot=plot
    )


@_html.register
def _devices(devices: Device | Devices, style: str) -> str:
    return _templates.get_template("devices.html").render(style=style, listing=listing(devices))


@_html.register
def _preview(preview: Preview, style: str) -> str:
    from gpuprof.render import images, png  # NumPy and Pillow would slow a timing's first report

    head, foot = caption_html(preview)
    height, width = images.shown_size(preview)
    return _templates.get_template("preview.html").render(
        style=style,
        head=head,
        foot=foot,
        source=png.data_url(preview.to_png()),
        title=caption(preview).title,
        is_line=preview._plan.is_line,
        height=height,
        width=width,
    )


def caption_html(preview: Preview) -> tuple[str, str]:
    """What stands above the picture, and what stands below it."""
    from gpuprof.render import images

    macros: Any = _templates.get_template("caption.html").module
    shown = caption(preview)
    bar = images.colour_bar(preview._colours.tobytes()) if shown.scale else None
    return macros.head(shown), macros.foot(shown, bar, images.legend(preview))


@_html.register
def _memory(record: MemoryReport | Shortage, style: str) -> str:
    return memory_html(record, style=style)


def memory_html(record: MemoryReport | Shortage, in_panel: bool = False, style: str = "") -> Markup:
    template, shown = _templates.get_template("memory.html"), memory.listing(record)
    return Markup(template.render(style=style, listing=shown, with_processes=in_panel))


@_html.register
def _history(results: History, style: str) -> str:
    return history_html(results, style=style)


def history_html(results: History, picked: Container[int] | None = None, style: str = "") -> Markup:
    """With `picked`, each row has a box to tick."""
    most = history.SHOWN if picked is None else history.SHOWN_IN_PANEL
    page = _templates.get_template("history.html").render(
        style=style,
        lines=history.lines(results, most),
        columns=history.COLUMNS,
        growing=history.GROWING,
        picked=picked,
        remark=history.remark(results, most),
    )
    return Markup(page)


def entry_html(entry: Entry) -> Markup:
    """Under the name that it has in the list."""
    assert entry.record
    return inner_html(
        replace(entry.record, label=f"[{entry.cell}] " * bool(entry.cell) + entry.title)
    )


@_html.register
def _snapshot(snapshot: Snapshot, style: str) -> str:
    from gpuprof.render.png import data_url

    return _templates.get_template("snapshot.html").render(
        style=style,
        charts=[
            (card.label, charts.summary(card), data_url(charts.to_png(card, snapshot.cells)))
            for card in snapshot.readings
        ],
        width=charts.WIDTH,
        height=charts.HEIGHT,
        memory=inner_html(snapshot.memory),
        history=inner_html(snapshot.history) if snapshot.history.entries else "",
    )
