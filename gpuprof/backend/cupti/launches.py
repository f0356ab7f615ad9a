"""Tells of each kernel's launch, just before and just after it, on the thread that makes it."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable
from ctypes import c_char_p, c_uint32, c_void_p
from typing import NamedTuple, Protocol

from gpuprof.backend.cupti import buffers, frees, layouts, local_memory
from gpuprof.backend.cupti.demangle import demangle
from gpuprof.backend.cupti.session import Cupti, call_kind

DRIVER_DOMAIN, RESOURCE_DOMAIN = 1, 3
MODULE_PROFILED = 8
# The ids of the driver's calls. The runtime's launches make one of these too.
KERNEL, KERNEL_PTSZ, EXTENDED, EXTENDED_PTSZ = 307, 442, 652, 653
COOPERATIVE, COOPERATIVE_PTSZ = 477, 478
CALLS = (KERNEL, KERNEL_PTSZ, EXTENDED, EXTENDED_PTSZ, COOPERATIVE, COOPERATIVE_PTSZ)
_PER_THREAD_STREAM = 2


class Site(ctypes.Structure):
    """CUpti_CallbackData."""

    _fields_ = (
        ("callbackSite", c_uint32),  # 0 at the call's entry, and 1 at its exit
        ("functionName", c_char_p),
        ("functionParams", c_void_p),
        ("functionReturnValue", c_void_p),
        ("symbolName", c_char_p),
        ("context", c_void_p),
        ("contextUid", c_uint32),
        ("correlationData", c_void_p),
        ("correlationId", c_uint32),
    )


class Config(ctypes.Structure):
    """The start of CUlaunchConfig. The plain launches' parameters have it after the function."""

    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("sharedMemBytes", c_uint32),
        ("hStream", c_void_p),
    )


class Launch(NamedTuple):
    """`shared_bytes` is the dynamic part. The last three are addresses, which end with the call."""

    symbol: bytes
    function: int
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    stream: int
    context: int
    call: int
    config: int
    arguments: int
    extra: int

    @property
    def name(self) -> str:
        return demangle(self.symbol)

    @property
    def key(self) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
        """What a trace's record tells of it too."""
        return self.name, self.grid, self.block


class Listener(Protocol):
    """Its methods must not raise. It is not told of the calls that they make themselves."""

    def before(self, launch: Launch | None) -> None:
        """None stands for other work: a copy, a memset or a graph."""

    def after(self) -> None: ...


def _read(call: int, site: Site) -> Launch:
    words = ctypes.cast(site.functionParams, ctypes.POINTER(ctypes.c_size_t))
    if call in (EXTENDED, EXTENDED_PTSZ):
        config_at, function, arguments, extra = words[:4]
    else:
        config_at, function, arguments = 0, words[0], words[6]
        extra = words[7] if call in (KERNEL, KERNEL_PTSZ) else 0
    config = Config.from_address(config_at or site.functionParams + 8)
    is_per_thread = call in (KERNEL_PTSZ, EXTENDED_PTSZ, COOPERATIVE_PTSZ)
    return Launch(
        symbol=site.symbolName,
        function=function,
        grid=tuple(config.grid),
        block=tuple(config.block),
        shared_bytes=config.sharedMemBytes,
        stream=config.hStream or (_PER_THREAD_STREAM if is_per_thread else 0),
        context=site.context,
        call=call,
        config=config_at,
        arguments=arguments,
        extra=extra,
    )


_Callback = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_uint32, c_void_p)


class Launches:
    """A callback for the trace's subscriber. The driver holds no lock around these calls."""

    def __init__(self) -> None:
        self.listener: Listener | None = None
        self._work_calls: set[int] = set()
        self.on_module: Callable[[int], None] | None = None
        """Gets the address of a resource callback's data."""
        self._usual = _Callback(buffers.shared().on_call)
        self._callback = _Callback(self.on_call)
        self.address = frees.shared().callback_before(buffers.address_of(self._callback))
        self._thread = threading.local()
        # A thread may still be inside the callback after the trace has ended.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def listen(self, cupti: Cupti, listener: Listener) -> None:
        """Until `listener` is set to None, or the trace ends."""
        self.listener = listener
        names = {call: n for (kind, call), n in cupti.call_names.items() if kind == layouts.DRIVER}
        self._work_calls = {call for call, name in names.items() if call_kind(name) == "launch"}
        freeing = [call for call, name in names.items() if frees.CALLS.fullmatch(name)]
        frees.shared().watch(freeing)
        for call in (*freeing, *self._work_calls):
            cupti.listen(DRIVER_DOMAIN, call)

    def on_call(self, user: int | None, domain: int, call: int, address: int) -> None:
        if domain == RESOURCE_DOMAIN:
            if on_module := self.on_module:
                on_module(address)
        elif domain != DRIVER_DOMAIN or call not in self._work_calls:
            self._usual(user, domain, call, address)
        elif not getattr(self._thread, "is_inside", False):
            self._thread.is_inside = True
            try:
                self._tell(call, Site.from_address(address))
            finally:
                self._thread.is_inside = False

    def _tell(self, call: int, site: Site) -> None:
        # Whoever heard of a call's start hears of its end, even after it has stopped listening.
        told, self._thread.told = getattr(self._thread, "told", None), None
        if told:
            told.after()
        if not site.callbackSite and (listener := self.listener):
            is_kernel = call in CALLS and site.symbolName and site.context
            launch = _read(call, site) if is_kernel else None
            if launch:
                local_memory.shared().note(launch.function, launch.symbol)
            self._thread.told = listener
            listener.before(launch)


@functools.cache
def shared() -> Launches:
    """CUPTI belongs to the whole process, so this does too."""
    return Launches()
