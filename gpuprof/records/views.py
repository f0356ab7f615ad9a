"""How a record shows itself: the one place where records reach up to the renderers."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import NDArray

    from gpuprof.records.benchmark import Sweep
    from gpuprof.records.preview import Preview
    from gpuprof.records.profile import Profile
    from gpuprof.records.timing import Timing


class Shown:
    """Gives a record plain text for terminals and static HTML for notebooks.

    A dataclass needs `repr=False` to keep it.
    """

    def __repr__(self) -> str:
        from gpuprof.render.text import to_text

        return to_text(self)

    def _repr_html_(self) -> str:
        from gpuprof.render.html import to_html

        return to_html(self)


def figure(timing: Timing) -> Figure:
    from gpuprof.render.figure import to_figure

    return to_figure(timing)


def sweep_figure(sweep: Sweep) -> Figure:
    from gpuprof.render.sweep import to_figure

    return to_figure(sweep)


def frame(record: object) -> Any:
    from gpuprof.render.frame import to_frame

    return to_frame(record)


def profile_frame(profile: Profile, table: str) -> Any:
    from gpuprof.render.frame import profile_frame

    return profile_frame(profile, table)


def explorer(profile: Profile) -> Any:
    from gpuprof.widgets.explorer import Explorer

    return Explorer(profile)


def export_trace(profile: Profile, path: str | os.PathLike[str]) -> None:
    from gpuprof.render.trace import export

    export(profile, path)


def image(preview: Preview) -> NDArray[Any]:
    from gpuprof.render.images import to_rgb

    return to_rgb(preview)


def png(preview: Preview) -> bytes:
    from gpuprof.render.images import to_png

    return to_png(preview)
