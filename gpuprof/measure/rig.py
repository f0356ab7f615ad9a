"""Around each benchmarked call: the cache flush, and the marks that find its records."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gpuprof.analysis.intervals import Cover
from gpuprof.backend import memory
from gpuprof.backend.cupti import CuptiError
from gpuprof.backend.decoder import joined
from gpuprof.backend.driver import Driver
from gpuprof.backend.probe import ATTRIBUTES
from gpuprof.backend.protocols import Handle
from gpuprof.errors import CudaError
from gpuprof.measure import notes
from gpuprof.measure.contexts import Context
from gpuprof.measure.interrupts import HeldInterrupt
from gpuprof.measure.tracing import TAKEN_OVER, Trace

# A call's records are those between two memsets on our stream. Times on the host's clock would not
# do, since the GPU's are converted to it with an error of some microseconds.
_OPENS_BYTES, _CLOSES_BYTES = 148, 156
_MOST_UNREAD_BUFFERS = 16


class Scratch:
    """Memory and a stream of our own in one context."""

    def __init__(self, driver: Driver, context: Context, nbytes: int) -> None:
        self._driver, self._context, self.nbytes = driver, context, nbytes
        self._stream: Handle | None = None
        with driver.inside(context.handle):
            self._address = memory.allocate(driver, nbytes)

    def write(self, nbytes: int) -> None:
        """Returns when it is done."""
        with HeldInterrupt(), self._driver.inside(self._context.handle):
            if self._stream is None:
                self._stream = self._driver.create_stream(self._context.handle)
            rows = memory.Rows(memory.DEVICE, self._address, nbytes)
            memory.set_rows(self._driver, rows, bytes(4), nbytes, 1, self._stream)
            self._driver.wait_for_stream(self._stream)

    def free(self) -> None:
        with suppress(CudaError):  # after a fault there is no way to
            if self._context.is_alive():
                with self._driver.inside(self._context.handle):
                    memory.free(self._driver, self._address, on_host=False)
                    if self._stream is not None:
                        self._driver.destroy_stream(self._stream)


def flushers(driver: Driver, contexts: list[Context]) -> list[Scratch]:
    """Writing to each of them pushes all else out of its device's L2 cache."""
    made: list[Scratch] = []
    try:
        for context in contexts:
            nbytes = 2 * driver.device_attribute(context.device, ATTRIBUTES["L2_CACHE_SIZE"])
            made.append(Scratch(driver, context, nbytes))
    except BaseException:
        for scratch in made:
            scratch.free()
        raise
    return made


class Reading(NamedTuple):
    busy_ms: float
    launches: int


class Brackets:
    """The busy time of each call between `open` and `close`. Raises CuptiError."""

    def __init__(self, trace: Trace, scratch: Scratch) -> None:
        self._trace, self._scratch = trace, scratch
        self._unread = 0
        self.devices: set[int] = set()

    def open(self) -> None:
        self._scratch.write(_OPENS_BYTES)

    def close(self) -> None:
        self._scratch.write(_CLOSES_BYTES)
        self._unread += 1
        self._trace.cupti.buffers.exchange()

    @property
    def is_full(self) -> bool:
        return len(self._trace.cupti.buffers.filled) >= _MOST_UNREAD_BUFFERS

    def read(self) -> list[Reading]:
        """For the calls since it was last asked."""
        trace = self._trace
        trace.cupti.flush(forced=True)
        work = joined([work for work, _ in trace.read()])
        if trace.cupti.dropped() or trace.dropped:
            raise CuptiError(notes.TOO_MANY_RECORDS)
        work = work[np.argsort(work["start"], kind="stable")]
        is_memset = trace.decoder.activities.are(work, "memset")
        opens = is_memset & (work["nbytes"] == _OPENS_BYTES)
        ours = np.isin(work["source"], work["source"][opens][:1])
        firsts = np.flatnonzero(ours & opens) + 1
        ends = np.flatnonzero(ours & (work["nbytes"] == _CLOSES_BYTES))
        if not len(firsts) == len(ends) == self._unread:
            raise CuptiError(TAKEN_OVER)
        self._unread, readings = 0, []
        for first, end in zip(firsts, ends, strict=True):
            call = work[first:end]
            self.devices.update((call["source"] >> 32).tolist())
            readings.append(Reading(Cover(call["start"], call["end"]).total / 1e6, len(call)))
        return readings
