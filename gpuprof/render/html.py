"""Records as static HTML, which still reads well where styles are stripped, as on GitHub."""

from __future__ import annotations

import functools

import jinja2
from markupsafe import Markup

from gpuprof.records import Device, Devices, Timing
from gpuprof.render import palette
from gpuprof.render.devices import listing
from gpuprof.render.names import shorten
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
def _style() -> Markup:
    return Markup(" ".join(_templates.get_template("style.css").render(palette=palette).split()))


@functools.singledispatch
def to_html(record: object) -> str:
    raise TypeError(f"{type(record).__name__} is not a record.")


@to_html.register
def _timing(timing: Timing) -> str:
    return _templates.get_template("timing.html").render(style=_style(), report=report(timing))


@to_html.register
def _devices(devices: Device | Devices) -> str:
    return _templates.get_template("devices.html").render(style=_style(), listing=listing(devices))
