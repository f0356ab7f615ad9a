"""`Profiler`: a timer that also traces."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast, overload

from gpuprof.errors import GpuprofError
from gpuprof.measure import history
from gpuprof.measure.follower import module_names
from gpuprof.measure.interrupts import HeldInterrupt
from gpuprof.measure.iteration import TimedIterable
from gpuprof.measure.recording import Recording
from gpuprof.measure.spans import SpannedRun
from gpuprof.measure.timer import MagicTimer
from gpuprof.records import Profile, Ranks
from gpuprof.toolbox.callers import users_frame

if TYPE_CHECKING:
    import typing_extensions

    from gpuprof.measure.cluster import Cluster
    from gpuprof.measure.cluster_traces import Traces

    R = typing_extensions.TypeVar("R", default=Profile)
else:
    R = TypeVar("R")
T = TypeVar("T")
Modules = str | ModuleType | Iterable[str | ModuleType]


class _Timer(MagicTimer):
    _run_type = SpannedRun

    @property
    def run(self) -> SpannedRun:
        assert isinstance(self._run, SpannedRun)
        return self._run


class Profiler(Generic[R]):
    """Traces every kernel and copy, of any framework, and finds the line that launched each.

        with gpuprof.Profiler("step") as profiler:
            with profiler.section("forward"):
                loss = model(x)
            loss.backward()
        profiler.result

    It waits for the GPU when it starts and when it stops. Where CUPTI cannot trace, the result has
    a timer's figures, and a note that says why.

    lines: False records only the GPU's side, which slows launches least.
    follow: modules or packages whose lines are shown too, beside the notebook's or the script's.
    client: a Dask client. Its workers are traced, without lines, and `result` is a `Ranks`.
        Checkpoints and sections are then timed on this process's clock, into the history.
    """

    _recording: Recording | None = None
    _cluster: Cluster | None = None
    _traces: Traces | None = None

    @overload
    def __init__(
        self: Profiler[Profile],
        label: str | None = None,
        *,
        lines: bool = True,
        follow: Modules = (),
        client: None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: Profiler[Ranks], label: str | None = None, *, lines: bool = True, client: Any
    ) -> None: ...
    def __init__(
        self,
        label: str | None = None,
        *,
        lines: bool = True,
        follow: Modules = (),
        client: Any = None,
    ) -> None:
        if callable(label):
            raise TypeError("Profiler is no decorator. Write `with gpuprof.Profiler():`.")
        self._timer = _Timer(label, device=None if client is None else "cpu")
        self._lines, self._modules = bool(lines), module_names(follow)
        if self._modules and not lines:
            raise ValueError("Following a module needs lines. Leave out one of the two.")
        if client is not None:
            from gpuprof.measure.cluster import Cluster

            if self._modules:
                raise ValueError("Workers are traced without lines. Leave out follow=.")
            self._cluster = Cluster(client)
        self._result: Profile | Ranks | None = None
        self._pid = os.getpid()

    @property
    def label(self) -> str | None:
        return self._timer.label

    @property
    def _is_running(self) -> bool:
        return bool(self._recording or self._traces)

    def start(self) -> Self:
        """Start, or start over: `profiler = gpuprof.Profiler().start()`."""
        if self._is_running:
            raise GpuprofError("This profiler is already running. Stop it first.")
        self._result, self._pid = None, os.getpid()
        if self._cluster:
            return self._start_workers(self._cluster)
        self._recording = recording = Recording(self._lines, self._modules)
        try:
            with HeldInterrupt():
                recording.attach()
                recording.follow(users_frame())
            self._timer.start()
            recording.begin(self._timer.run.origin_ns)
        except BaseException:
            self._discard()
            raise
        return self

    def _start_workers(self, cluster: Cluster) -> Self:
        from gpuprof.measure.cluster_traces import Traces

        self._traces = Traces(cluster, self.label)
        try:
            self._traces.start()
            self._timer.start()
        except BaseException:
            self._discard()
            raise
        return self

    def stop(self) -> Self:
        """Stop: `profile = profiler.stop().result`. Raises CudaError if a kernel has faulted."""
        __tracebackhide__ = True
        if not self._is_running:
            raise GpuprofError("This profiler is not running. Call start() first.")
        self.__exit__(None, None, None)
        return self

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        __tracebackhide__ = True
        try:
            self._finish(error)
        finally:
            if (result := self._result) is not None:
                timing = result.timing if isinstance(result, Profile) else self._timer.result
                history.add(timing, "Profiler", self.label or "")

    def _finish(self, error: BaseException | None) -> None:
        __tracebackhide__ = True
        if (traces := self._traces) and os.getpid() == self._pid:
            try:
                self._timer.finish(error)
                self._result = traces.finish(self._timer.result, error)
            finally:
                self._discard()
        if not (recording := self._recording) or os.getpid() != self._pid:
            return
        run = self._timer.run
        try:
            recording.end()
            self._timer.finish(error)
        finally:
            with HeldInterrupt():
                try:
                    if run.stopped:
                        self._result = recording.finish(run, run.timing())
                finally:
                    self._discard()

    def _discard(self) -> None:
        recording = self._recording or self._traces
        self._recording = self._traces = None
        if recording and os.getpid() == self._pid:
            self._timer.discard()
            recording.discard()

    __del__ = _discard  # one that was started and forgotten would hold CUPTI for good

    def checkpoint(self, tag: str) -> None:
        """Book the time since the last checkpoint under `tag`: `profiler.checkpoint("load")`."""
        self._timer.checkpoint(tag)

    def section(self, name: str) -> AbstractContextManager[None]:
        """Time a block, and mark it in the timeline: `with profiler.section("forward"): ...`."""
        return self._timer.section(name)

    def iterate(self, iterable: Iterable[T], name: str = "next") -> TimedIterable[T]:
        """Time the wait for each item as a section: `for x in profiler.iterate(loader, "data")`."""
        return self._timer.iterate(iterable, name)

    @property
    def result(self) -> R:
        """The record of the latest region: a `Profile`, or with a client a `Ranks`."""
        if self._is_running:
            raise GpuprofError("This profiler is still running. Read its result after it stops.")
        if self._result is None:
            raise GpuprofError("This profiler has no result yet. Run something under it first.")
        return cast("R", self._result)

    def __repr__(self) -> str:
        state = "not started" if self._result is None else "stopped"
        state = "running" if self._is_running else state
        return f"<Profiler {self.label!r}, {state}>" if self.label else f"<Profiler, {state}>"


class MagicProfiler(Profiler[Profile]):
    """Has `MagicTimer`'s methods. The magic itself adds the result to the history."""

    finish = Profiler._finish
    discard = Profiler._discard
