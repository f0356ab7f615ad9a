"""Records as static HTML, which still reads well where styles are stripped, as on GitHub."""

from __future__ import annotations

import functools
from typing import Any

import jinja2
from markupsafe import Markup

from gpuprof.records import Device, Devices, Preview, Timing
from gpuprof.render import palette
from gpuprof.render.devices import listing
from gpuprof.render.names import shorten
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
_templates.filters["shorten"] = shorten


@functools.cache
def style() -> Markup:
    return Markup(" ".join(_templates.get_template("style.css").render(palette=palette).split()))


@functools.singledispatch
def to_html(record: object) -> str:
    raise TypeError(f"{type(record).__name__} is not a record.")


@to_html.register
def _timing(timing: Timing) -> str:
    return _templates.get_template("timing.html").render(style=style(), report=report(timing))


@to_html.register
def _devices(devices: Device | Devices) -> str:
    return _templates.get_template("devices.html").render(style=style(), listing=listing(devices))


@to_html.register
def _preview(preview: Preview) -> str:
    from gpuprof.render import images  # NumPy and Pillow would slow a timing's first report

    head, foot = caption_html(preview)
    height, width = images.shown_size(preview)
    return _templates.get_template("preview.html").render(
        style=style(),
        head=head,
        foot=foot,
        source=images.data_url(preview.to_png()),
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
