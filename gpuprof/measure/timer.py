"""`Timer`: a context manager, a decorator, and start/stop."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import TracebackType
from typing import Any, ParamSpec, Protocol, Self, TypeVar, cast

from gpuprof.errors import GpuprofError
from gpuprof.measure import history, notes, running
from gpuprof.measure.iteration import TimedIterable
from gpuprof.measure.run import Run, check_name
from gpuprof.measure.scope import Scope
from gpuprof.records import Timing
from gpuprof.toolbox.devices import NOT_CUDA

P = ParamSpec("P")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)


class Timed(Protocol[P, R_co]):
    """A function under `@Timer()`."""

    timer: Timer

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    def __get__(self, instance: object, owner: type | None = None) -> Timed[..., R_co]: ...


class Timer:
    """Times GPU work on every stream of every device in use, whichever framework launched it.

        with gpuprof.Timer("train") as timer:
            batch = load()
            timer.checkpoint("load")
            with timer.section("forward"):
                model(batch)
        timer.result

        @gpuprof.Timer()
        def step(): ...
        step()
        step.timer.result  # the latest call

    An outermost timer waits for the GPU once, when it stops. Decorators and nested timers never
    wait: they have no `wall_ms`, and reading `result` waits instead.

    device: watch only this device (an index, name or UUID).
    stream: watch only this stream (of torch, CuPy or Numba, or a handle).
    """

    _run: Run | None = None
    _wait = running.Wait.IF_OUTERMOST
    _run_type = Run

    def __init__(self, label: str | None = None, *, device: Any = None, stream: Any = None) -> None:
        if callable(label):
            raise TypeError("As a decorator, Timer needs its parentheses: @gpuprof.Timer().")
        if label is not None:
            check_name(label, "A timer's label")
        self.label = label
        self._scope = Scope(device, stream)
        self._device = "cpu" if self._scope.device == NOT_CUDA else self._scope.device
        self._stream = stream  # keeps its handle valid
        self._finished: Run | None = None
        self._pid = os.getpid()

    def start(self) -> Self:
        """Start, or start over: `timer = gpuprof.Timer().start()`."""
        if self._run and self._run.running:
            raise GpuprofError("This timer is already running. Stop it first, or make another.")
        self._run = run = self._run_type(self.label, self._scope)
        running.begin(run, self._wait)
        return self

    def stop(self) -> Self:
        """Stop: `timing = timer.stop().result`. Raises CudaError if a kernel has faulted."""
        __tracebackhide__ = True
        if not (self._run and self._run.running) and not self._is_inherited():
            raise GpuprofError("This timer is not running. Call start() first.")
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
        if self._run:
            self._end(self._run, error)
            self._run = None

    def _end(self, run: Run, error: BaseException | None) -> None:
        __tracebackhide__ = True
        if run.running:  # in a forked child it is not
            try:
                running.end(run, error)
            finally:
                running.abandon(run)
                self._finished = run if run.stopped else None
                if run.stopped and run.waited and self._wait is not running.Wait.ALWAYS:
                    history.add(run.timing(), "Timer", run.label or "")

    def __del__(self) -> None:
        # A timer that was started and forgotten would make every later one a nested timer.
        if self._run:
            running.abandon(self._run)

    def checkpoint(self, tag: str) -> None:
        """Book the time since the last checkpoint under `tag`: `timer.checkpoint("load")`."""
        run = self._run
        if (run and run.running) or (run := self._require_run()):
            run.checkpoint(tag)

    def section(self, name: str) -> AbstractContextManager[None]:
        """Time a block: `with timer.section("forward"): ...`. They nest, and repeats add up."""
        run = self._require_run()
        return running.span(run, name) if run else running.NO_SECTION

    def iterate(self, iterable: Iterable[T], name: str = "next") -> TimedIterable[T]:
        """Time the wait for each item as a section: `for x in timer.iterate(loader, "data")`."""
        return TimedIterable(iterable, name, self._current_run)

    def _current_run(self) -> Run | None:
        run = self._run
        return run if run and run.running else running.innermost(self._scope)

    def _require_run(self) -> Run | None:
        run = self._current_run()
        if run is None and not self._is_inherited():
            raise GpuprofError(
                "This timer is not running. Use it in `with`, or call start() first."
            )
        return run

    def _is_inherited(self) -> bool:
        """A worker process gets a copy of its parent's timers, and there they do nothing."""
        return os.getpid() != self._pid

    @property
    def result(self) -> Timing:
        """The record of the latest region or call that has ended."""
        if self._run and self._run.running:
            raise GpuprofError("This timer is still running. Read its result after it stops.")
        if self._finished is None:
            raise GpuprofError("This timer has no result yet. Run something under it first.")
        return self._finished.timing()

    def __call__(self, function: Callable[P, T]) -> Timed[P, T]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                "A generator does its work after it has returned. Time the loop over it instead, "
                "with gpuprof.iterate()."
            )
        if not callable(function) or isinstance(function, type | staticmethod):
            raise TypeError(
                f"Timer decorates functions, not a {type(function).__name__}. "
                "Put @Timer() directly above the def."
            )
        label = self.label or getattr(function, "__qualname__", type(function).__name__)

        def timed(*args: P.args, **kwargs: P.kwargs) -> T:
            with self._call(label):
                return function(*args, **kwargs)

        async def timed_coroutine(*args: P.args, **kwargs: P.kwargs) -> Any:
            with self._call(label):
                return await cast(Any, function(*args, **kwargs))

        wrapper: Any = timed_coroutine if inspect.iscoroutinefunction(function) else timed
        functools.update_wrapper(wrapper, function)
        wrapper.timer = self
        return cast("Timed[P, T]", wrapper)

    @contextmanager
    def _call(self, label: str) -> Iterator[None]:
        """Each call has its own run, so a decorated function may recurse or run in threads."""
        run = Run(label, self._scope)
        try:
            running.begin(run, running.Wait.NEVER)
            yield
        except BaseException as error:
            self._end(run, error)
            raise
        self._end(run, None)

    def __deepcopy__(self, memo: object = None) -> Timer:
        """A copy has the same settings, and no runs."""
        return Timer(self.label, device=self._device, stream=self._stream)

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        if self._stream is not None:
            raise TypeError("A timer with stream= cannot go to another process. Make it there.")
        return functools.partial(Timer, device=self._device), (self.label,), {"_pid": self._pid}

    def __repr__(self) -> str:
        state = "running" if self._current_run() else "stopped" if self._finished else "not started"
        return f"<Timer {self.label!r}, {state}>" if self.label else f"<Timer, {state}>"


class MagicTimer(Timer):
    """A magic shows its result at once, so it waits for the GPU even inside another timer."""

    _wait = running.Wait.ALWAYS

    def finish(self, error: BaseException | None) -> None:
        __tracebackhide__ = True
        self.__exit__(None, error, None)
        if error is None and notes.GAVE_UP in self.result.notes:
            raise KeyboardInterrupt  # in a cell with `await`, the kernel's handler does not

    def discard(self) -> None:
        self.__del__()
