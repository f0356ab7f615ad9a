"""The dashboard's panels that Python draws: memory, timers, arrays and devices."""

from __future__ import annotations

import threading
from typing import Any

import anywidget
import traitlets
from markupsafe import Markup

from gpuprof.errors import GpuprofError
from gpuprof.measure import cluster_devices, cluster_memory, history
from gpuprof.measure import preview as previews
from gpuprof.measure.cluster import Cluster, ClusterError
from gpuprof.measure.options import Options
from gpuprof.measure.storage import Arrays
from gpuprof.measure.walk import Walk
from gpuprof.records import MemoryReport
from gpuprof.render import html
from gpuprof.shell import caches
from gpuprof.shell.memory import memory
from gpuprof.toolbox.callers import current_shell
from gpuprof.toolbox.devices import devices
from gpuprof.widgets import assets

MOST_ARRAYS = 500


class Panel(anywidget.AnyWidget):
    """HTML with controls. It is drawn again after a cell only if somebody can see it."""

    _esm = assets.script("panel.js")
    _css = assets.styles("dashboard.css")

    _html = traitlets.Unicode().tag(sync=True)
    _is_busy = traitlets.Bool().tag(sync=True)

    _lock: threading.RLock
    _cluster: Cluster | None
    _is_stale: bool
    _onlookers: set[str]

    def __init__(self, cluster: Cluster | None = None) -> None:
        self._cluster = cluster
        self._lock = threading.RLock()  # the browser's requests may come on a thread of their own
        self._is_stale, self._onlookers = True, set()
        super().__init__()
        self.on_msg(self._answer)
        self._act("refresh")

    def _draw(self, action: str, value: str) -> Markup:
        raise NotImplementedError

    def _act(self, action: str, value: str = "") -> None:
        try:
            self._html = str(self._draw(action, value))
        except Exception as error:  # in a callback or a hook, nobody would see it
            self._html = str(html.panel("problem", f"{type(error).__name__}: {error}"))
        self._is_stale = False

    def _cell_starts(self) -> None:
        with self._lock:
            self._is_busy = True

    def _cell_ends(self) -> None:
        with self._lock, self.hold_sync():
            self._is_busy, self._is_stale = False, True
            if self._onlookers:
                self._act("refresh")

    def _answer(self, _: object, request: dict[str, Any], buffers: object) -> None:
        with self._lock:
            if "view" in request:
                (self._onlookers.add if request["shows"] else self._onlookers.discard)(
                    request["view"]
                )
                if request["shows"] and self._is_stale and not self._is_busy:
                    self._act("refresh")
            elif not self._is_busy:
                self._act(request["action"], request["value"])

    def close(self) -> None:
        if self.comm is not None:
            self.layout.close()
        super().close()


class MemoryPanel(Panel):
    def _report(self, release: bool = False) -> MemoryReport:
        if self._cluster is None:
            return memory(release=release)
        try:
            return cluster_memory.report(self._cluster, None, release)
        except ClusterError as error:
            return MemoryReport(notes=(str(error),))

    def _draw(self, action: str, value: str) -> Markup:
        report = self._report(release=action == "release")
        on_workers = self._cluster is not None
        shown = html.memory_html(report, in_panel=not on_workers or len(report.devices) == 1)
        return html.panel("memory", shown, on_workers or bool(report.devices), on_workers)


class TimersPanel(Panel):
    _picked: tuple[int, ...] = ()

    def _draw(self, action: str, value: str) -> Markup:
        if action == "pick":
            others = tuple(number for number in self._picked if number != int(value))
            self._picked = others if others != self._picked else (*others[-1:], int(value))
        results = history.so_far(wait=False)
        picked = [entry for entry in results.entries if entry.number in self._picked]
        reports = [html.entry_html(entry) for entry in picked if entry.record]
        table = html.history_html(results, self._picked)
        return html.panel("timers", table, reports, bool(results.entries))


class ArraysPanel(Panel):
    """It keeps the name that was picked, and never the array."""

    _picked = ""

    def _draw(self, action: str, value: str) -> Markup:
        if action == "pick":
            self._picked = value
        known, found, choices = Arrays(), None, dict[str, str]()
        with known.undisturbed():
            walk = Walk(known)
            walk.search(caches.variables(current_shell()))
            for node, array in walk.arrays[:MOST_ARRAYS]:
                shape, dtype = known.describe(array)
                if shape:
                    choices[name := node.name] = f"{' × '.join(map(str, shape))} {dtype}"
                    found = array if name == self._picked else found
        remark, preview = "", Markup()
        if len(walk.arrays) > MOST_ARRAYS:
            remark = f"These are the first {MOST_ARRAYS}. %gpushow draws any other."
        if not choices:
            remark = "There are no arrays among the variables."
        elif found is not None:
            try:
                preview = html.inner_html(previews.take(found, Options(label=self._picked)))
            except (GpuprofError, TypeError, ValueError) as error:
                remark = str(error)
        return html.panel("arrays", choices, self._picked, preview, remark)


class DevicePanel(Panel):
    def _draw(self, action: str, value: str) -> Markup:
        return html.inner_html(
            cluster_devices.listed(self._cluster) if self._cluster else devices()
        )
