"""Turns a loop's many arrays into a few previews, at little cost to the loop.

When a frame is due, the loop's own thread queues its reduction behind the work that made the array,
so the next step cannot tear it. A second thread waits for the result and delivers it.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuprof.backend.driver import IMPLICIT_STREAMS
from gpuprof.backend.system import system
from gpuprof.errors import GpuprofError
from gpuprof.frameworks import discovery, elements
from gpuprof.frameworks.view import View
from gpuprof.previews import array_source, scale
from gpuprof.previews.array_source import ArraySource
from gpuprof.previews.look import Look, scratch_in
from gpuprof.previews.options import colours, usual_cmap
from gpuprof.previews.reduction.on_device import Scan
from gpuprof.previews.reduction.on_host import Reduced
from gpuprof.previews.viewer.limits import Limits
from gpuprof.previews.viewer.pacer import Pacer, Signal
from gpuprof.previews.viewer.settings import Settings
from gpuprof.records import Preview
from gpuprof.toolbox.allocation import Allocation
from gpuprof.toolbox.context import Context
from gpuprof.toolbox.resource import Resource

_MOST_IN_FLIGHT = 3
_LULL_S = 0.1
_HOST_SHARE = 0.1  # of the loop's time, at most, goes to frames that NumPy reduces


class _Slot:
    """The memory for one frame on its way from the device, and what fills it."""

    def __init__(self, context: Context, scan: Scan) -> None:
        self._scratch, self.signal = scratch_in(context, scan), Signal(context)
        self.nbytes = scan.result_bytes + scan.flaws_bytes
        self._pinned = pinned = Allocation(context, "pinned", "a preview", self.nbytes)
        byte = elements.named("uint8")
        self._bytes = View(pinned.address, (self.nbytes,), (1,), byte, False, pinned).as_numpy()
        self.prepare(scan)

    def prepare(self, scan: Scan) -> None:
        self.scan, nbytes = scan, scan.result_bytes + scan.flaws_bytes
        self.launch = scan.launcher(self._scratch.address, self._pinned.address, nbytes)
        self._result, self._flaws = np.split(self._bytes[:nbytes], [scan.result_bytes])

    def read(self) -> Reduced:
        """A `_Waiter` must have entered the signal's context."""
        self.signal.context.driver.call("cuEventSynchronize", self.signal.event)
        return self.scan.unpack(self._result.copy(), lambda: self._flaws)


@dataclass
class _Frame:
    look: Look
    original: Any
    result: Reduced | _Slot


class _Waiter(ExitStack):
    """Keeps the delivering thread in its context. Each call to get there would take the GIL."""

    _context: Context | None = None

    def enter(self, context: Context) -> None:
        if context is not self._context:
            self._context = None
            self.close()
            self.enter_context(context.entered())
            self.enter_context(context.driver.beside_captures())
            self._context = context


def _takes_the_same_region(before: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """A line that has grown, such as a loss curve, does too."""
    return shape == before or (len(shape) == len(before) == 1 and shape > before)


class Feed:
    """`deliver` gets each preview with its array, and `complain` what went wrong with one."""

    def __init__(
        self,
        settings: Settings,
        deliver: Callable[[Preview, Any], None],
        complain: Callable[[Exception], None],
    ) -> None:
        self.zoom: tuple[tuple[int, ...], Any] | None = None  # a shape, and a region of it
        self.settings, self._limits = settings, Limits()
        self.is_zoomed = False  # whether the frame that was last delivered is
        self.is_outdated = False  # the page wants another part of the array than was last read
        self._deliver, self._complain = deliver, complain
        self._now_ns = system().libraries.now_ns
        self._delivered: Preview | None = None
        self._delivering, self._needs_restyling = threading.Lock(), False
        self._changed = threading.Condition()
        self._latest: deque[tuple[Any, Any, Any]] = deque(maxlen=1)  # offered, and not yet drawn
        self._frames: deque[_Frame] = deque()
        self._thread: threading.Thread | None = None
        self._rest()

    def _rest(self) -> None:
        self._due_ns, self._steps, self._batch_start, self._batch_end = 0, 0, 0, 1
        self._slots: list[_Slot] = []
        self._pacer: Pacer | None = None
        self._last_look: Look | None = None  # which holds no array

    def offer(self, array: Any, stream: Any) -> None:
        self._steps += 1
        if self._steps >= self._batch_end:
            self._end_batch()
        if self._now_ns() < self._due_ns or not self._take_now(array, stream):
            # The twin keeps the memory alive if the user frees the array before it is drawn.
            # `isinstance` would run Python at every step, since Resource is an abstract class.
            twin = array._twin() if Resource in type(array).__mro__ else array
            self._latest.append((twin, stream, array))

    def _end_batch(self) -> None:
        steps = self._pacer.end_batch(self._steps - self._batch_start) if self._pacer else 1
        self._batch_start, self._batch_end = self._steps, self._steps + steps

    def _take_now(self, array: Any, stream: Any) -> bool:
        if len(self._frames) >= _MOST_IN_FLIGHT:
            return False
        with self._changed:
            began_ns = self._now_ns()
            source = array_source.of(array, stream)
            look = self._look_at(source)
            self._start()
            if source.is_being_captured():
                return False
            self._latest.clear()
            on_device = self._take(look, array)
            if on_device and source.context:
                if self._pacer is None or self._pacer.context is not source.context:
                    self._pacer = Pacer(source.context)
                self._pacer.stream = source.view.stream, source.view.stream_owner
                # A batch costs least to end now, while the driver's code is in the caches.
                if self._pacer.keeps_up and self._steps > self._batch_start:
                    self._end_batch()
            now_ns = self._now_ns()
            rest_ns = 0 if on_device else round((now_ns - began_ns) / _HOST_SHARE)
            # Counted from when it was due, so that late steps do not lower the rate.
            interval_ns = round(1e9 / self.settings.fps)
            earliest_ns = began_ns + max(interval_ns // 2, rest_ns)
            self._due_ns = max(self._due_ns + interval_ns, earliest_ns)
            self._changed.notify_all()  # last, or the thread would wake only to wait for the lock
        return True

    def _look_at(self, source: ArraySource) -> Look:
        self.is_outdated = False
        zoom, options = self.zoom, self.settings
        if zoom and _takes_the_same_region(zoom[0], source.view.shape):
            options = replace(options, region=zoom[1])
        last = self._last_look
        if last is None or not last.suits(source, options):
            last = self._last_look = Look(source, options)
            last.let_go()
        return last.again(source)

    def _take(self, look: Look, original: Any) -> bool:
        """Whether the device took it on."""
        frame = _Frame(look, original, self._reduce(look))
        if isinstance(frame.result, _Slot) and discovery.of_array(original).donates_arrays:
            # An array cannot be donated while we hold a view, so let go before the next step.
            frame.result.signal.wait()
            look.let_go()
        self._frames.append(frame)
        return isinstance(frame.result, _Slot)

    def _reduce(self, look: Look) -> Reduced | _Slot:
        if (context := look.source.context) is None:
            return look.reduce_on_host()
        with context.entered(), context.driver.beside_captures():
            if (scan := look.scan(with_flaws=True)) is None:
                reduced = look.reduce_on_host()
                look.let_go()
                return reduced
            slot = self._slots.pop() if self._slots else None
            nbytes = scan.result_bytes + scan.flaws_bytes
            if not slot or slot.nbytes < nbytes or slot.signal.context is not context:
                slot = _Slot(context, scan)
            elif slot.scan is not scan:
                slot.prepare(scan)
            slot.launch(look.view.address, look.view.stream)
            context.driver.record(slot.signal.event, look.view.stream)
        return slot

    def _start(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(None, self._run, "gpuprof viewer", [self._frames])
            self._thread.daemon = True
            self._thread.start()

    def _run(self, frames: deque[_Frame]) -> None:
        """Until `finish` has put another queue in the place of this one, and it is empty."""
        with suppress(GpuprofError), _Waiter() as waiter:  # its context may be gone by the end
            while frames is self._frames or frames:
                try:
                    self._step(frames, waiter)
                except Exception as error:  # show it in the viewer, and try the next frame
                    self._complain(error)

    def _step(self, frames: deque[_Frame], waiter: _Waiter) -> None:
        with self._changed:
            if not frames:
                steps = self._steps
                timed_out = frames is self._frames and not self._changed.wait(_LULL_S)
                if timed_out and steps == self._steps and frames is self._frames:
                    self._catch_up()
                    if not frames:
                        self._deliver_restyled()
                return
        try:
            self._show(frames[0], waiter)
        finally:
            frames.popleft()

    def _catch_up(self) -> None:
        """The loop has paused with its latest array undrawn."""
        # The loop could donate the array at the very moment that this thread borrowed it.
        if not self._latest or discovery.of_array(self._latest[0][0]).donates_arrays:
            return
        array, stream, original = self._latest.pop()
        source = array_source.of(array, stream)
        pacer = self._pacer
        if pacer and pacer.context is source.context and source.view.stream in IMPLICIT_STREAMS:
            source = source.on_stream(*pacer.stream)  # a framework's current one is per thread
        if not source.is_being_captured():
            self._take(self._look_at(source), original)
        elif not self._latest:
            self._latest.append((array, stream, original))

    def _show(self, frame: _Frame, waiter: _Waiter) -> None:
        reduced = frame.result
        if isinstance(reduced, _Slot):
            waiter.enter(reduced.signal.context)
            slot, reduced = reduced, reduced.read()
            self._slots.append(slot)
        self._deliver_new(frame.look, reduced, frame.original)

    def _deliver_new(self, look: Look, reduced: Reduced, original: Any) -> None:
        with self._delivering:
            self._needs_restyling = False
            self.is_zoomed = look.options.region is not self.settings.region
            self._limits.see(look, reduced, self.settings.limits)
            preview = look.preview(reduced, self._limits.ends)
            # The settings may have changed while it was on its way.
            self._delivered = preview if look.options is self.settings else self._styled(preview)
            self._deliver(self._delivered, original)

    def reset_limits(self) -> None:
        with self._delivering:
            self._limits.reset()

    def hold_limits(self, low: float, high: float) -> None:
        with self._delivering:
            self._limits.hold((low, high))

    def restyle(self) -> None:
        """Deliver the latest frame again, with no array, in the present colours and limits.

        A loop may set its label at every step, so there it is left to the next frame or a lull.
        """
        self._needs_restyling = True
        if self._thread is None:
            self._deliver_restyled()

    def _deliver_restyled(self) -> None:
        with self._delivering:
            is_needed, self._needs_restyling = self._needs_restyling, False
            if is_needed and self._delivered is not None:
                self._delivered = self._styled(self._delivered)
                self._deliver(self._delivered, None)

    def _styled(self, preview: Preview) -> Preview:
        settings = self.settings
        vmin, vmax = scale.overridden(self._limits.ends, settings.vmin, settings.vmax)
        cmap = usual_cmap(preview.dtype) if settings.cmap is None else settings.cmap
        return replace(preview, label=settings.label, vmin=vmin, vmax=vmax, _colours=colours(cmap))

    def draw(self, array: Any, stream: Any = None, original: Any = None) -> None:
        """One frame, at once and on this thread."""
        look = self._look_at(array_source.of(array, stream))
        self._deliver_new(look, look.reduce(), array if original is None else original)

    def finish(self) -> None:
        """Deliver what is on its way, and then the latest array. Nothing is held afterwards."""
        with self._changed:
            thread, self._thread, self._frames = self._thread, None, deque()
            latest = self._latest.pop() if self._latest else None
            self._changed.notify_all()
        try:
            if thread:
                thread.join()
            if latest:
                self.draw(*latest)
            self._deliver_restyled()
        except Exception as error:  # the cell has ended, so show it in the viewer
            self._complain(error)
        finally:
            self._rest()
