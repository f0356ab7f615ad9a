"""Keeps other threads from freeing memory during a rehearsal. native/held_frees.c says why."""

from __future__ import annotations

import ctypes
import functools
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_int, c_uint8, c_uint64, c_void_p, pythonapi

from gpuprof.backend import native
from gpuprof.backend.cupti.session import MOST_CALL_IDS, CuptiError

# Whatever takes memory away. A module has variables, and a graph may own memory.
CALLS = re.compile(
    r"cu(MemFree(Host|Async)?|Mem(Unmap|Release|HostUnregister|PoolTrimTo|PoolDestroy)"
    r"|(Mipmapped)?ArrayDestroy|(Module|Library)Unload|IpcCloseMemHandle|DestroyExternalMemory"
    r"|GraphExecDestroy|DeviceGraphMemTrim)"
)
_MOST_NAPS = 20_000  # of at least a millisecond each
_PATIENCE_S = 2.0
_RUNNING_STATE = (
    "PyThreadState_GetUnchecked" if sys.version_info >= (3, 13) else "_PyThreadState_UncheckedGet"
)
_PYTHONS = {
    "thread_id": "PyThread_get_thread_ident",
    "own_thread_state": "PyGILState_GetThisThreadState",
    "running_thread_state": _RUNNING_STATE,
    "release_gil": "PyEval_SaveThread",
    "take_gil": "PyEval_RestoreThread",
    "acquire": "PyThread_acquire_lock_timed",
}
_NUMBERS = ("most_naps", "round", "holder", "beats", "under_way", "has_slipped")


class State(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("other_callback", *_PYTHONS, "taken_lock")),
        *((name, c_uint64) for name in _NUMBERS),
        ("is_free", c_uint8 * MOST_CALL_IDS),
    )


class Frees:
    def __init__(self) -> None:
        self.state = state = State.from_address(native.address("held_frees", "frees"))
        self._hold = CFUNCTYPE(None)(native.address("held_frees", "hold"))
        for field, name in _PYTHONS.items():
            setattr(state, field, native.address_of(getattr(pythonapi, name)))
        state.taken_lock = CFUNCTYPE(c_void_p)(("PyThread_allocate_lock", pythonapi))()
        acquire = CFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", pythonapi))
        acquire(state.taken_lock, 0)
        state.most_naps = _MOST_NAPS

    def callback_before(self, other_callback: int | None) -> int:
        """The address of a callback for CUPTI that passes on all but the `watched` calls."""
        self.state.other_callback = other_callback
        return native.address("held_frees", "on_call")

    def watch(self, calls: list[int]) -> None:
        """Before a trace is told of these. The last one may have ended in the middle of a call."""
        self.state.round, self.state.under_way = time.perf_counter_ns(), 0
        self.state.is_free[:] = [number in calls for number in range(MOST_CALL_IDS)]

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Gives False if a call that had already begun does not end."""
        try:
            self._hold()
            end_s = time.monotonic() + _PATIENCE_S
            while (is_busy := bool(self.state.under_way)) and time.monotonic() < end_s:
                time.sleep(0.001)
            yield not is_busy
        finally:
            self.state.holder = 0

    def check(self) -> None:
        """Call it often while they are held, so that the others go on waiting."""
        self.state.beats += 1
        if self.state.has_slipped:
            raise CuptiError(
                "Another thread freed memory while a replay was stuck. Pause the other threads."
            )


@functools.cache
def shared() -> Frees:
    return Frees()
