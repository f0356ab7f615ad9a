"""CUPTI's activity tracing: attaching to the running process, and leaving no trace in it."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from ctypes import c_char_p, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p, pointer
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprof.backend import toolkit
from gpuprof.backend.cupti import buffers, layouts, local_memory
from gpuprof.backend.driver import Driver
from gpuprof.backend.protocols import CuptiApi
from gpuprof.errors import CudaError, GpuprofError

# The id of cuDeviceTotalMem, a harmless call that others hardly make. We call it for two ends: its
# record proves that the buffers still come to us, and its exit is a safe place to finalise.
CANARY = 259

_WORK = (layouts.KERNEL, layouts.MEMCPY, layouts.MEMSET, layouts.PEER_COPY)
_DOMAINS = {layouts.DRIVER: 1, layouts.RUNTIME: 2}  # of the callbacks, for each kind of record
MOST_CALL_IDS = 1200
# Each of these makes the driver's launch, whose callback costs a third as much. So that is traced.
_RUNTIME_LAUNCHES = ("cudaLaunchKernel", "cudaLaunchCooperativeKernel")
_CALL_KINDS = {
    "launch": r"Launch(?!Host)\w*|GraphLaunch|Memcpy\w*|Memset\w*",
    "wait": r"(Ctx|Device|Thread|Stream|Event)Synchronize",
    "allocation": r"Malloc\w*|Free\w*|(Mem)?Host(Alloc|Register|Unregister)|Mem(Alloc|Free)\w*"
    r"|Mem(Create|Map|Unmap|Release|SetAccess)|(Mipmapped)?Array(3D)?(Create|Destroy)",
    "loading": r"(Module|Library)Load\w*|Link(AddData|AddFile|Complete)|GraphInstantiate\w*",
}

_VERSION_12_3, _VERSION_12_6, _VERSION_12_8, _VERSION_13_0_1 = 21, 24, 26, 130001
_ZEROED_BUFFERS, _PER_THREAD_BUFFERS = 5, 9
_FORCED = 1
_NEEDED_MIB = 32
_NOT_COMPATIBLE, _HELD = 14, 39
_NOT_PERMITTED = (35, 40)
_UNSUPPORTED = (27, 33, 41, 42, 43, 44, 45)

HELD = (
    "another profiler holds CUPTI: Nsight, a debugger or a framework's own. Stop it, or restart "
    "Python without it."
)


class CuptiError(GpuprofError):
    """Why there is no trace, and the remedy. It ends up as a note."""


@functools.cache
def call_kind(name: str) -> str | None:
    """The kind of activity of a driver or runtime function, or None if it is not traced."""
    matches = (k for k, p in _CALL_KINDS.items() if re.fullmatch(f"cu(da)?(?:{p})", name))
    return next(matches, None)


def is_copy(function: str) -> bool:
    return bool(re.match("cu(da)?Memcpy", function))


def is_graph_launch(function: str) -> bool:
    return function in ("cuGraphLaunch", "cudaGraphLaunch")


def is_async_copy(function: str) -> bool:
    return bool(re.match(r"cu(da)?Memcpy\w*Async", function))


class Cupti:
    def __init__(
        self, api: CuptiApi, driver: Driver, now_ns: Callable[[], int], cards: toolkit.Cards
    ) -> None:
        self._api, self._driver, self._host_ns = api, driver, now_ns
        self.version = self._get("cuptiGetVersion", c_uint32())
        if reason := toolkit.why_cupti_is_unfit(self.version, driver.version, cards):
            raise CuptiError(reason)
        self._how_to_replace = toolkit.how_to_replace_cupti(self.version, driver.version, cards)
        # Earlier ones crash when they attach a second time while a CUDA graph is alive.
        self.can_finalise = self.version >= _VERSION_12_6
        # A graph that was traced, and then replayed with CUPTI attached but not tracing, faults at
        # its first replay after finalising (seen with 13.0). This is set once that may happen.
        self.must_stay = False
        # 12.4 records nothing inside a graph's WHILE node. 12.8 is the oldest that was seen to.
        self.sees_inside_loops = self.version >= _VERSION_12_8
        try:
            self.buffers = buffers.shared()
        except OSError as error:
            raise CuptiError(
                f"CUPTI's callbacks cannot be set up: {error}. Trace on another machine."
            ) from None
        self._subscriber: c_void_p | None = None
        self._callback = self.buffers.on_call
        self._enabled: list[int] = []
        self.left_kernels_on = False
        self._dropped_calls = 0

    def _call(self, name: str, *args: Any, unless: int = 0) -> int:
        status = int(getattr(self._api, name)(*args))
        if status in (0, unless):
            return status
        if status == _HELD:
            raise CuptiError(HELD)
        text = c_char_p()
        self._api.cuptiGetResultString(status, pointer(text))
        remedy = f"CUPTI may be older than the card or the driver. {self._how_to_replace}"
        if status in _NOT_PERMITTED:
            remedy = (
                "Profiling is not permitted. Ask an administrator to allow it for this user, "
                "container or virtual GPU."
            )
        elif status in _UNSUPPORTED:
            remedy = "CUPTI cannot trace this kind of device. Trace on another."
        elif shortage := self.memory_shortage():
            remedy = shortage
        raise CuptiError(f"{name} failed with {(text.value or b'%d' % status).decode()}. {remedy}")

    def memory_shortage(self) -> str | None:
        """The cause and the remedy, if a device is too full. CUPTI's statuses do not tell."""
        with suppress(CudaError):
            for index in range(self._driver.device_count() or 0):
                if (context := self._driver.primary_context(index)) is None:
                    continue
                free_bytes, _ = self._driver.free_and_total_bytes(context)
                if free_bytes < _NEEDED_MIB << 20:
                    return (
                        f"Device {index} has only {free_bytes >> 20} MiB of memory free, which is "
                        f"too little for CUPTI. Free {_NEEDED_MIB} MiB, for example by emptying "
                        "the framework's cache."
                    )
        return None

    def _get(self, name: str, result: Any, *args: Any) -> int:
        self._call(name, *args, pointer(result))
        return int(result.value)

    @functools.cached_property
    def call_names(self) -> dict[tuple[int, int], str]:
        """By kind of record and call id, without suffixes such as _v2 and _ptsz."""
        names, text = {}, c_char_p()
        for kind, domain in _DOMAINS.items():
            for number in range(1, MOST_CALL_IDS):
                if not self._api.cuptiGetCallbackName(domain, number, pointer(text)) and text.value:
                    names[kind, number] = text.value.decode().lstrip("_").partition("_")[0]
        return names

    def clocks(self) -> tuple[int, int]:
        """One instant on CUPTI's clock and on the host's: the tightest of a few tries."""
        tries, now = [], c_uint64()
        for _ in range(4):
            before = self._host_ns()
            theirs = self._get("cuptiGetTimestamp", now)
            tries.append((self._host_ns() - before, theirs, before))
        width, theirs, before = min(tries)
        return theirs, before + width // 2

    @property
    def library(self) -> tuple[Any, str]:
        """libcupti and how to get a newer one, for those who use its other parts."""
        return self._api, self._how_to_replace

    def listen(self, domain: int, number: int, on: bool = True) -> None:
        """Have the callback that `attach` was given told of this call too."""
        self._call("cuptiEnableCallback", int(on), self._subscriber, domain, number)

    @contextmanager
    def without_kernel_records(self) -> Iterator[None]:
        """CUPTI adds code to a kernel that it traces. No work may be under way on any thread."""
        # The tracer's code keeps a range profiler's software counters at 0. So this is done also
        # before 13.0.1, where `disable` avoids it for a rare deadlock.
        self._call("cuptiActivityDisable", layouts.KERNEL)
        try:
            yield
        finally:
            self._call("cuptiActivityEnable", layouts.KERNEL)

    def attach(self, calls: bool, callback: int | None = None) -> None:
        """Waits for the work that is already on the GPU. After a failure, call `detach`.

        A `callback` stands in for the buffers' `on_call`, and must pass on what it does not know.
        """
        self._callback = callback or self.buffers.on_call
        for index in range(self._driver.device_count() or 0):
            if (context := self._driver.primary_context(index)) is not None:
                self._driver.synchronise(context)
        self.buffers.calls.get_timestamp = buffers.address_of(self._api.cuptiGetTimestamp)
        self.buffers.calls.finalize = buffers.address_of(self._api.cuptiFinalize)
        self._claim()
        local_memory.shared().reset(self._driver.api)
        # Without this promise, CUPTI clears each buffer inside one of the user's launches.
        self._set(_ZEROED_BUFFERS, True)
        if self.version >= _VERSION_12_3:
            self._set(_PER_THREAD_BUFFERS, False)  # or each thread would hold a buffer
        self.buffers.open()
        addresses = c_void_p(self.buffers.request), c_void_p(self.buffers.complete)
        self._call("cuptiActivityRegisterCallbacks", *addresses)
        self.flush(forced=True)  # what an unfinished trace has left
        self.buffers.filled.clear()
        self.dropped()
        for kind in _WORK:
            self._enable(kind)
        if calls:
            self._enable(layouts.OVERHEAD)
        self.buffers.calls.spare_bytes = max(self._call_bytes() - buffers.CALL_BYTES, 0)
        self.buffers.calls.since = self._get("cuptiGetTimestamp", c_uint64())
        # A graph's launch is always recorded, since tracing makes it very slow.
        is_wanted = call_kind if calls else is_graph_launch
        for (kind, number), name in self.call_names.items():
            if is_wanted(name) and not name.startswith(_RUNTIME_LAUNCHES):
                self._call("cuptiEnableCallback", 1, self._subscriber, _DOMAINS[kind], number)

    def record_allocations(self) -> None:
        self._enable(layouts.MEMORY)

    def _call_bytes(self) -> int:
        """The size of this CUPTI's record of a call. The decoder takes ours to be as long."""
        kinds = np.full(256, layouts.DRIVER, np.uint32)
        return self.next_record(kinds.view(np.uint8), 0) or 0

    def _claim(self) -> None:
        subscribed = self._subscribe()
        if self.has_foreign_clock():
            # torch.profiler keeps its subscription and its clock for good, but does not need them.
            if not self.left_kernels_on and self._is_tracing():
                raise CuptiError(HELD)
            if not self.can_finalise:
                raise CuptiError(
                    "torch.profiler has run, and before CUDA 12.6 CUPTI cannot be taken back from "
                    "it. Restart Python."
                )
            if self.must_stay:
                raise CuptiError(
                    "torch.profiler has run, and taking CUPTI back from it could crash a CUDA "
                    "graph that was traced earlier. Restart Python."
                )
            self._finalise()
            subscribed = self._subscribe()
        if not subscribed:
            raise CuptiError(HELD)

    def _subscribe(self) -> bool:
        handle, callback = c_void_p(), c_void_p(self._callback)
        if self._call("cuptiSubscribe", pointer(handle), callback, None, unless=_HELD):
            return False
        self._subscriber = handle
        return True

    def has_foreign_clock(self) -> bool:
        """Whether torch.profiler has made CUPTI count processor ticks instead of nanoseconds."""
        theirs, ours = later = self.clocks()
        while later[1] - ours < 100_000:
            later = self.clocks()
        return abs((later[0] - theirs) / (later[1] - ours) - 1) > 0.25  # WSL's drift by 5%

    def _is_tracing(self) -> bool:
        """Whether another tool records kernels. If so, CUPTI refuses the serial kind of record."""
        if self._call("cuptiActivityEnable", layouts.SERIAL_KERNEL, unless=_NOT_COMPATIBLE):
            return True
        self._call("cuptiActivityDisable", layouts.SERIAL_KERNEL)
        return False

    def _set(self, attribute: int, on: bool) -> None:
        size, value = pointer(c_size_t(1)), pointer(c_uint8(on))
        self._call("cuptiActivitySetAttribute", attribute, size, value)

    def _enable(self, kind: int) -> None:
        if kind not in self._enabled:
            self._call("cuptiActivityEnable", kind)
            self._enabled.append(kind)

    def _stop_callbacks(self) -> None:
        if self._subscriber is not None:
            self._api.cuptiEnableAllDomains(0, self._subscriber)

    def send_canary(self) -> None:
        """Have CUPTI itself record one call."""
        self._stop_callbacks()  # or other threads' calls would be recorded twice
        self.buffers.exchange()
        self._enable(layouts.DRIVER)
        self._driver.total_bytes(0)

    def flush(self, forced: bool = False) -> None:
        """Unless forced, buffers that hold unfinished work stay with CUPTI."""
        self._call("cuptiActivityFlushAll", _FORCED if forced else 0)
        self.buffers.flush_calls()

    def dropped(self) -> int:
        """How many records were lost since the last call."""
        before, self._dropped_calls = self._dropped_calls, int(self.buffers.calls.dropped)
        theirs = self._get("cuptiActivityGetNumDroppedRecords", c_size_t(), None, 0)
        return theirs + self._dropped_calls - before

    def next_record(self, buffer: NDArray[Any], offset: int) -> int | None:
        base = buffer.ctypes.data
        record = c_void_p(base + offset)
        arguments = c_void_p(base), c_size_t(len(buffer)), pointer(record)
        if self._api.cuptiActivityGetNextRecord(*arguments) or record.value is None:
            return None
        return int(record.value - base)

    def disable(self) -> None:
        self._stop_callbacks()
        while self._enabled:
            kind = self._enabled.pop()
            if kind == layouts.KERNEL and self.version < _VERSION_13_0_1:
                # Disabling it can deadlock there. It ends when CUPTI is finalised.
                self.left_kernels_on = True
            else:
                self._api.cuptiActivityDisable(kind)

    def detach(self, finalise: bool) -> bool:
        """Whether CUPTI is gone. If it is not, each CUDA call stays a little slower."""
        self.disable()
        if self._subscriber is not None:
            self.buffers.close()
            with suppress(CuptiError):
                self.flush(forced=True)  # or the next profiler's records would go into our buffer
            with suppress(CuptiError):
                self._set(_ZEROED_BUFFERS, False)
            with suppress(CuptiError):
                if finalise and self.can_finalise and not self.must_stay:
                    self._finalise()
                    return True
        self.leave()
        return False

    def hand_over(self, finalise: bool) -> None:
        """Detach for a profiler that is about to start, after which nobody takes our records."""
        if self._subscriber is None:
            with suppress(CuptiError):
                self._subscribe()
        self.detach(finalise)
        if self.left_kernels_on:
            # They would pile up for good. torch.profiler takes the same risk whenever it stops.
            self.left_kernels_on = False
            self._api.cuptiActivityDisable(layouts.KERNEL)

    def leave(self) -> None:
        """Give up the subscription and touch nothing else, which another profiler now uses."""
        self._enabled.clear()
        self.buffers.close()
        if (subscriber := self._subscriber) is not None:
            self._subscriber = None
            self._api.cuptiUnsubscribe(subscriber)

    def _finalise(self) -> None:
        """While other threads launch work, this is safe only in the exit callback of a call."""
        if (subscriber := self._subscriber) is not None and self._driver.device_count():
            self._call("cuptiEnableCallback", 1, subscriber, _DOMAINS[layouts.DRIVER], CANARY)
            calls = self.buffers.calls
            try:
                calls.finalising_thread = threading.get_ident()
                with suppress(CudaError):
                    self._driver.total_bytes(0)
            finally:
                if not calls.finalising_thread:
                    self._subscriber = None
                calls.finalising_thread = 0
            if self._subscriber is not None:
                raise CuptiError("CUPTI could not be finalised. Restart Python.")
        else:
            self.leave()
            self._call("cuptiFinalize")
        self.left_kernels_on = False
        self.buffers.write_off()
