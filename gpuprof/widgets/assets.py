"""The widgets' scripts and styles, which are files beside them."""

from __future__ import annotations

from importlib import resources

from gpuprof.render import html


def script(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def styles(name: str) -> str:
    return str(html.style()) + script("controls.css") + script(name)
