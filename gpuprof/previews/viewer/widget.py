"""A widget for arrays that change: its life in cells, and when it may touch the array."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import anywidget
import traitlets

from gpuprof.errors import GpuprofError
from gpuprof.host import assets
from gpuprof.host.callers import current_shell, running_cell
from gpuprof.host.widget_output import LeftOpenAtExit, WidgetOutput, inside_a_callback
from gpuprof.host.widgets import control
from gpuprof.previews.options import DEFAULT_SIZE
from gpuprof.previews.viewer import movies, painter, settings
from gpuprof.previews.viewer.feed import Feed
from gpuprof.previews.viewer.scene import NEED_THE_ARRAY, Scene
from gpuprof.previews.viewer.settings import Settings, attribute
from gpuprof.previews.views import images
from gpuprof.records import Preview
from gpuprof.records.saving.writing import replacing

_SCRIPTS = ("host/widgets/control.js", "previews/viewer/film.js", "previews/viewer/viewer.js")


class Viewer(LeftOpenAtExit, anywidget.AnyWidget):
    """A widget that shows an array while a loop changes it.

        viewer = gpuprof.Viewer()
        for _ in range(steps):
            x = step(x)
            viewer.update(x)

    It appears with the first update, and becomes a static picture when the cell ends.

    array: the first frame.
    live: stay after the cell, to zoom into and to go back over.
    fps: the most frames to draw in a second.
    index: the one slice of a volume, or item of a batch, to show. None shows them all.
    limits: how the colour scale moves, at the ends that `vmin` and `vmax` leave open. "follow"
        widens and narrows it in steps, "widen" never narrows it, and "fixed" holds it.
    history_mib: the memory for the last frames, in the browser and again in the kernel.
    display: False leaves it to you to show it, in a layout of your own.
    vmin, vmax, cmap, layout, size, region, reduce, label: as in `show`, with the same errors.

    All but `history_mib` and `display` can be set later, as in `viewer.cmap = "magma"`.
    """

    _esm = "".join(map(assets.script, _SCRIPTS))
    _css = assets.styles("previews/viewer/viewer.css")

    _setting = traitlets.Dict().tag(sync=True)
    _frame = traitlets.Dict().tag(sync=True)
    _problem = traitlets.Unicode().tag(sync=True)
    _menus = traitlets.Dict().tag(sync=True)
    _chosen = traitlets.Dict().tag(sync=True)
    _address = traitlets.Unicode().tag(sync=True)
    # While a cell runs, "fed" if frames are coming and else "busy". Between cells, "ready" if a
    # region can be reduced anew, or "gone" if there is no array to do it from.
    _state = traitlets.Unicode("gone").tag(sync=True)

    cmap, vmin, vmax = attribute("cmap"), attribute("vmin"), attribute("vmax")
    size, region, reduce = attribute("size"), attribute("region"), attribute("reduce")
    label, limits = attribute("label"), attribute("limits")
    live, fps, index = attribute("live"), attribute("fps"), attribute("index")

    _shows_itself: bool
    _is_fed: bool  # since the last cell ended
    _feeder: threading.Thread | None  # which made the first update since then
    _is_settled: bool  # so that an update has nothing to do but offer its array
    _was_cleared: bool
    _outlives_clearing: bool
    _lock: threading.RLock

    def __init__(
        self,
        array: Any = None,
        *,
        live: bool = False,
        fps: float = 16,
        vmin: float | None = None,
        vmax: float | None = None,
        cmap: Any = None,
        layout: str | None = None,
        size: int = DEFAULT_SIZE,
        region: Any = None,
        reduce: str = "mean",
        label: str | None = None,
        index: int | None = None,
        limits: str = "follow",
        history_mib: float = 32,
        display: bool = True,
    ) -> None:
        chosen = Settings(
            label=label,
            vmin=vmin,
            vmax=vmax,
            cmap=cmap,
            layout=layout,
            size=size,
            region=region,
            reduce=reduce,
            index=index,
            live=live,
            fps=fps,
            limits=limits,
        )
        history_bytes = settings.history_bytes(history_mib)
        self._scene: Scene = Scene(chosen, history_bytes, self._publish, self._complain)
        self._feed: Feed = self._scene.feed
        self._shows_itself = display
        self._feeder = None
        self._is_fed = self._is_settled = self._was_cleared = self._outlives_clearing = False
        self._lock = threading.RLock()  # the browser's requests may come on a thread of their own
        super().__init__(
            _menus=painter.menus(history_bytes),
            _chosen=painter.chosen(chosen),
            _address=control.address_for(self, current_shell()),
        )
        self._output: WidgetOutput = WidgetOutput(
            self, "viewer", self._cell_starts, self._cell_ends, cleared=self._cleared
        )
        self.on_msg(self._answer)
        if array is not None:
            self.update(array)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "layout" and (value is None or isinstance(value, str)):
            self._change(layout=value)  # any other value is ipywidgets' `layout`
        # A subclass of the user's may have attributes of its own.
        elif name[0] == "_" or hasattr(type(self), name) or type(self).__module__ != __name__:
            super().__setattr__(name, value)
        else:
            raise settings.no_such_attribute(name)

    @property
    def preview(self) -> Preview | None:
        """The latest frame."""
        return self._scene.preview

    def update(self, array: Any, *, stream: Any = None) -> None:
        """Offer the latest `array`. Only those that are shown are reduced, and the last always is.

        stream: the one that wrote the array, if that is not its framework's current stream.

        Raises the errors of `show`.
        """
        if self._is_settled:
            self._feed.offer(array, stream)
            return
        with self._lock:
            self._output.open()
            self._output.follow_cells()
            self._state = "fed" if running_cell() else "ready"
            self._feed.offer(array, stream)
            self._is_fed = self._is_settled = True
            self._feeder = threading.current_thread()
            self._outlives_clearing = self._was_cleared
            if self._shows_itself and self._output.lacks_a_place():
                self._output.show()

    def reset_limits(self) -> None:
        """Fit the colour scale to the latest frame, and forget `vmin` and `vmax`."""
        self._feed.reset_limits()
        self._change(vmin=None, vmax=None)

    def save_gif(self, path: str | os.PathLike[str]) -> None:
        """Write the last frames, as many as `history_mib` holds and at most 500, as a GIF.

        path: the file, whose name ends in .gif.

        Raises ValueError for another name or with no frame, and OSError if it cannot be written.
        """
        self._save(path, ".gif", movies.to_gif)

    def save_mp4(self, path: str | os.PathLike[str]) -> None:
        """Write the same frames as H.264 video, which is far smaller than a GIF.

        path: the file, whose name ends in .mp4.

        Raises ImportError without PyAV, which the extra `video` brings, and `save_gif`'s errors.
        """
        self._save(path, ".mp4", movies.to_mp4)

    def _save(self, path: str | os.PathLike[str], suffix: str, encode: movies.Encode) -> None:
        if Path(path).suffix.lower() != suffix:
            raise ValueError(
                f"Cannot write {str(path)!r}: save_{suffix[1:]} takes a name that ends in {suffix}."
            )
        with self._lock:
            self._finish()
            if (last := self.preview) is None:
                raise ValueError("The viewer has no frame to save. Call update(x) first.")
            pictures, (height, width) = self._scene.recent.pictures(), images.shown_size(last)
        contents = encode(pictures, (width, height))
        with replacing(path) as file:
            file.write(contents)

    def close(self) -> None:
        """Draw the last frame, and leave it as a static picture. An update starts it again."""
        if hasattr(self, "_output"):  # the options may have been refused
            with self._lock:
                self._finish_as_asked()
                self._scene.let_go()
                self._is_fed = self._was_cleared = self._outlives_clearing = False
                preview = self.preview
                if preview and self._problem:
                    preview = replace(preview, notes=(*preview.notes, self._problem))
                self._output.close(preview, self._problem)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ipython_display_(self) -> None:
        if self.comm is None and self.preview is not None:
            self._output.show_static(self.preview)
        elif not self._output.is_shown_here():
            self._output.open()
            self._output.show()

    def __repr__(self) -> str:
        return "A viewer, waiting for update(x)" if self.preview is None else repr(self.preview)

    def _set(self, **changes: Any) -> None:
        self._scene.set(**changes)
        self._chosen = painter.chosen(self._feed.settings)

    def _change(self, **changes: Any) -> None:
        with self._lock:
            self._set(**changes)
            if not NEED_THE_ARRAY & set(changes):
                self._feed.restyle()
            elif not self._is_fed:
                self._draw_again()
            if self.comm is None and self.preview is not None:
                self._output.redraw_static(self.preview)

    def _finish(self) -> None:
        self._is_settled = False  # another thread's update now waits for the lock
        self._feed.finish()

    def _finish_as_asked(self) -> None:
        """The page may have asked for another part of the array since the last frame."""
        self._finish()
        if self._feed.is_outdated and not self._is_fed_elsewhere():
            with self._showing_errors():
                self._draw_again()

    def _is_being_fed(self) -> bool:
        return self._is_fed and self._feeder is not None and self._feeder.is_alive()

    def _is_fed_elsewhere(self) -> bool:
        return self._is_being_fed() and self._feeder is not threading.current_thread()

    def _cell_starts(self, info: object) -> None:
        with self._lock:
            if self._state == "ready":
                self._state = "fed" if self._is_fed else "busy"

    def _cell_ends(self) -> None:
        with self._lock:
            self._finish_as_asked()
            goes_on = self._is_fed_elsewhere()
            output, was_fed = self._output, self._is_fed
            output.come_back()
            is_lost = self._was_cleared and not output.is_shown and not output.is_in_a_layout
            self._is_fed = self._was_cleared = self._outlives_clearing = False
            self._state = "gone" if self._scene.living_array() is None else "ready"
            if self._state == "gone" and not goes_on:
                self._feed.zoom = None  # the page could not undo it now
            was_never_shown = self._shows_itself and not output.is_shown
            if is_lost or (not self.live and (output.is_in_a_cell or was_never_shown)):
                self.close()
            elif was_fed and not inside_a_callback():
                output.refresh(self.preview)
            # Inside the user's own widgets it stays open, for their next update.
            if self._state == "gone" and not output.is_in_a_cell:
                output.leave_cells()

    def _cleared(self, waits: bool) -> None:
        """The next update shows it again. A loop that clears after each update gets it sooner."""
        with self._lock:
            self._output.follow_cells()
            if waits and self._outlives_clearing and self._shows_itself:
                self._output.come_back_soon(self._lock)
            self._was_cleared, self._is_settled, self._outlives_clearing = True, False, False

    def _publish(self, setting: dict[str, Any], frame: dict[str, Any], is_new: bool) -> None:
        if setting is self._setting and not self._problem:
            self._frame = frame
            return
        with self.hold_sync():  # one message, so that the caption and the picture change together
            self._setting, self._frame = setting, frame
            if is_new:
                self._problem = ""

    def _draw_again(self) -> None:
        if (array := self._scene.living_array()) is not None:
            self._finish()
            self._scene.draw_again(array)

    def _complain(self, error: Exception) -> None:
        self._problem = f"The latest array was not drawn. {error}"

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except (GpuprofError, TypeError, ValueError) as error:
            self._complain(error)

    def _answer(self, _: object, request: dict[str, Any], buffers: object) -> None:
        """This may run beside a busy cell. It then leaves the GPU alone."""
        if "hello" in request:
            self.send(request)
            return
        with self._lock:
            reply = {"values": "", "reading": ""} if "read" in request else {"done": True}
            if self._state == "ready" and not self._is_fed and self._scene.living_array() is None:
                self._state = "gone"
            with self._showing_errors():
                if "read" in request:
                    self._read(request, reply)
                elif "zoom" in request:
                    self._zoom(request["zoom"], request.get("frame"))
                else:
                    self._choose(request)
            if "question" in request:  # each view of each page gets the reply
                reply["question"] = request["question"]
            self.send(reply)

    def _read(self, request: dict[str, Any], reply: dict[str, Any]) -> None:
        reply["values"] = self._scene.values(request["frame"], request["pixel"])
        if request["read"] and self._state == "ready" and not self._is_fed:
            reply["reading"] = self._scene.reading(request["frame"], request["read"])

    def _zoom(self, box: list[float] | None, number: int | None) -> None:
        if not (box and self._state == "gone") and self._scene.zoom(box, number):
            self._draw_when_idle()

    def _draw_when_idle(self) -> None:
        """A loop may be halfway through writing the array. Its next frame shows the change."""
        self._feed.is_outdated = True
        if self._state == "ready" and not self._is_being_fed():
            self._draw_again()

    def _choose(self, request: dict[str, Any]) -> None:
        if "cmap" in request:
            self._change(cmap=request["cmap"])
        elif "index" in request:
            self._set(index=request["index"])
            self._draw_when_idle()
        elif request["limits"] == "reset":
            self.reset_limits()
        elif request["limits"] == "fixed":
            self._change(limits="fixed")
            if "ends" in request:  # where the browser fixed them, while the kernel was busy
                self._feed.hold_limits(*map(float, request["ends"]))
                self._feed.restyle()
        else:  # whoever picks these from the menu wants the scale to move
            self._change(limits=request["limits"], vmin=None, vmax=None)
