"""The buffers that CUPTI writes its records into."""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections import deque

import numpy as np
from numpy.typing import NDArray

from gpuprof.backend import callbacks
from gpuprof.backend.callbacks import BUFFER_BYTES, EMPTY_AT, EMPTY_SLOTS, FULL_AT, FULL_SLOTS


class Buffers:
    """Used by one thread at a time. If it falls EMPTY_SLOTS behind, CUPTI drops records."""

    def __init__(self) -> None:
        self._table = np.zeros(FULL_AT + 2 * FULL_SLOTS, np.uint64)
        self._empty, self._full = self._table[EMPTY_AT:FULL_AT], self._table[FULL_AT:]
        self.request, self.complete = callbacks.install(self._table.ctypes.data)
        self._out: dict[int, mmap.mmap] = {}
        self._abandoned: list[mmap.mmap] = []
        self.filled: deque[NDArray[np.uint8]] = deque()
        # CUPTI's thread may still use all this while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def exchange(self) -> None:
        """Move what CUPTI has given back to `filled`, and replace what it has taken."""
        for slot in np.flatnonzero(self._full[::2]) * 2:
            address, used = self._full[slot : slot + 2].tolist()
            self._full[slot] = 0
            if (pages := self._out.pop(address, None)) is not None:  # else another profiler's
                self.filled.append(np.frombuffer(pages, np.uint8, used))
        room = FULL_SLOTS - len(self._out) - len(self.filled)
        # In the order in which they will be asked for.
        slots = (int(self._table[0]) + np.arange(EMPTY_SLOTS)) % EMPTY_SLOTS
        for slot in slots[self._empty[slots] == 0][: max(room, 0)]:
            pages, address = callbacks.private_pages(BUFFER_BYTES)
            self._out[address] = pages
            self._empty[slot] = address

    def write_off(self) -> None:
        """Once CUPTI is finalised, what it still has will never come back.

        A thread may be finishing a record there, so it stays mapped.
        """
        lost = self._out.keys() - {*self._empty.tolist(), *self._full[::2].tolist()}
        self._abandoned += [self._out.pop(address) for address in lost]


@functools.cache
def shared() -> Buffers:
    """CUPTI belongs to the whole process, so these do too."""
    return Buffers()
