"""What a viewer shows: its latest frames, and the array from which they can be drawn anew."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gpuprof.backend.system import system
from gpuprof.previews import layout
from gpuprof.previews.viewer import pointer
from gpuprof.previews.viewer.feed import Feed
from gpuprof.previews.viewer.painter import Painter
from gpuprof.previews.viewer.recent import RecentFrames
from gpuprof.previews.viewer.settings import Settings
from gpuprof.previews.viewer.weak_array import WeakArray
from gpuprof.records import Preview

NEED_THE_ARRAY = {"layout", "size", "region", "reduce", "index"}


class Scene:
    """`publish` gets what the painter made of each frame, and whether that frame is a new one."""

    def __init__(
        self,
        settings: Settings,
        history_bytes: int,
        publish: Callable[[dict[str, Any], dict[str, Any], bool], None],
        complain: Callable[[Exception], None],
    ) -> None:
        self.feed = Feed(settings, self._draw, complain)
        self.recent = RecentFrames(history_bytes)
        self.preview: Preview | None = None
        self._publish, self._painter, self._number = publish, Painter(), 0
        self._array: WeakArray | None = None
        self._now_ns = system().libraries.now_ns

    def _draw(self, preview: Preview, array: Any) -> None:
        """With no array, it is the latest frame again in other colours."""
        setting, frame = self._painter.paint(preview, self.feed.is_zoomed)
        if is_new := array is not None:
            self._number += 1
            if array is not self.living_array():
                self._array = WeakArray(array)
        self.preview, frame["number"] = preview, self._number
        self.recent.add(self._number, self._now_ns(), frame["png"], preview)
        self._publish(setting, frame, is_new)

    def living_array(self) -> Any:
        array = self._array and self._array()
        is_freed = getattr(array, "freed", False) or getattr(array, "is_deleted", bool)()
        return None if is_freed else array

    def draw_again(self, array: Any) -> None:
        """Reduce the living array anew. The feed must have finished."""
        kept = self._array
        self.feed.draw(array)
        self._array = kept  # `array` may be a slice that was only cut for this

    def set(self, **changes: Any) -> None:
        chosen = replace(self.feed.settings, **changes)
        if NEED_THE_ARRAY & set(changes):
            if self.preview is not None:  # refuse it now, and not in the middle of the loop
                shape = self.preview.shape
                layout.plan(shape, chosen.layout, chosen.region, chosen.size, chosen.index)
            if "index" not in changes:  # one pages through a volume at the same place
                self.feed.zoom = None
        self.feed.settings = chosen

    def zoom(self, box: list[float] | None, number: int | None) -> bool:
        """Whether it could. `box` is on the frame with that number, which is seldom the latest."""
        if self.preview is None:
            return False
        frame = self.recent.preview(number) if number else self.preview
        if box and frame is None and self.feed.is_zoomed:
            return False  # its frame is gone, and the latest may show another part
        frame = frame or self.preview
        self.feed.zoom = (frame.shape, pointer.region(frame, *box)) if box else None
        return True

    def values(self, number: int, pixel: list[int]) -> str:
        """Empty for a frame whose values are gone."""
        frame = self.recent.preview(number)
        return pointer.frame_values(frame, *pixel) if frame else ""

    def reading(self, number: int, point: list[float]) -> str:
        """From the array itself. Empty unless that frame is the latest, and the array lives."""
        frame, array = self.recent.preview(number), self.living_array()
        if frame is None or frame is not self.preview or array is None:
            return ""
        return pointer.element_now(array, frame, *point)

    def let_go(self) -> None:
        """Of all that a static picture and a movie do not need."""
        self._array, self.feed.zoom, self._painter = None, None, Painter()
        self.recent.drop_values()
