"""One trace, from attaching CUPTI to letting it go. Profiles and benchmarks both use it."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from gpuprof.backend.cupti import CuptiError
from gpuprof.backend.decoder import Decoder, Table, joined
from gpuprof.backend.driver import Driver
from gpuprof.backend.system import system
from gpuprof.errors import CudaError
from gpuprof.frameworks import jax, streams, torch

# The GPU's times are converted to the host's clock, so they may be a little off.
SLACK_NS = 1_000_000
_WILDLY_OFF_NS = 50_000_000

NESTED = "another gpuprof profile is running. Read this region in that one."
FOREIGN = "{name} is running, and holds CUPTI. Stop it first."
CAPTURING = "a CUDA graph is being captured, which tracing would destroy. Profile its replay."
TAKEN_OVER = (
    "another profiler, such as torch.profiler, started inside the region and took the records. "
    "Run one at a time."
)
WRONG_CLOCK = (
    "CUPTI's times do not fit the host's clock, which was set or replaced meanwhile. Run it again, "
    "or restart Python."
)

_one_at_a_time = threading.Lock()
_open: set[Trace] = set()


def _foreign_profiler() -> str | None:
    return "torch.profiler" if torch.is_profiling() else "jax.profiler" * jax.is_profiling() or None


class Trace:
    """Raises CuptiError where there can be none. One thread at a time reads it."""

    def __init__(self, calls: bool) -> None:
        machine = system()
        if isinstance(cupti := machine.cupti(), str):
            raise CuptiError(cupti)
        assert isinstance(machine.driver, Driver)
        self._driver, self.cupti = machine.driver, cupti
        self.decoder = Decoder(cupti)
        self.dropped = 0
        self.is_gone = False
        """Whether CUPTI has left the process, once this is closed."""
        if name := _foreign_profiler():
            raise CuptiError(FOREIGN.format(name=name))
        if self._is_capturing():
            raise CuptiError(CAPTURING)
        if not _one_at_a_time.acquire(blocking=False):
            raise CuptiError(NESTED)
        _open.add(self)
        try:
            cupti.attach(calls)
            self._clocks = [cupti.clocks()]
        except BaseException as error:
            self.close(is_idle=False)
            if isinstance(error, CudaError):
                raise CuptiError(str(error)) from None
            raise

    def _is_capturing(self) -> bool:
        try:
            check = streams.capture_check(self._driver)
            return bool(check and check())
        except CudaError:
            return False

    def read(self, buffers_at_once: int = 8) -> Iterator[tuple[Table, Table]]:
        """The work and the calls in the buffers that are back, on the host's clock."""
        buffers = self.cupti.buffers
        self._clocks.append(self.cupti.clocks())
        for left in range(len(buffers.filled), 0, -buffers_at_once):
            batch = [buffers.filled.popleft() for _ in range(min(left, buffers_at_once))]
            tables = [self.decoder.decode(buffer) for buffer in batch if len(buffer)]
            buffers.exchange()
            yield self._converted([w for w, _ in tables]), self._converted([c for _, c in tables])

    def _converted(self, tables: list[Table]) -> Table:
        table, clocks = joined(tables), np.array(self._clocks)
        first, last = clocks[0, 0], clocks[-1, 0]
        slack = _WILDLY_OFF_NS + (last - first) // 100
        fits = (table["start"] > first - slack) & (table["end"] < last + slack)
        if not fits.all():
            if 2 * fits.sum() <= len(fits):
                raise CuptiError(WRONG_CLOCK)
            self.dropped += len(fits) - int(fits.sum())
            table = table[fits]
        # Under WSL the two clocks drift apart, so each record gets the offset of its own time.
        offsets = clocks[:, 1] - clocks[:, 0]
        drift = np.interp(table["start"] - first, clocks[:, 0] - first, offsets - offsets[0])
        shift = offsets[0] + drift.astype(np.int64)
        table["start"] += shift
        table["end"] += shift
        return table

    def finish(self, is_idle: bool) -> Iterator[tuple[Table, Table]]:
        """Stop recording, and read the rest."""
        if _foreign_profiler():
            raise CuptiError(TAKEN_OVER)
        expects_canary = False
        if is_idle and self._driver.device_count():
            with suppress(CudaError):
                self.cupti.send_canary()
                expects_canary = True
        self.cupti.disable()
        self.cupti.flush(forced=True)
        self.dropped += self.cupti.dropped()
        if self.cupti.has_torchs_clock():
            raise CuptiError(TAKEN_OVER)
        yield from self.read()
        if expects_canary and not self.decoder.met_canary and not self.dropped:
            raise CuptiError(TAKEN_OVER)

    def close(self, is_idle: bool) -> None:
        """Finalising waits for the GPU, and would destroy a capture."""
        if self not in _open:
            return
        _open.remove(self)
        try:
            if _foreign_profiler():
                self.cupti.leave()
            else:
                self.is_gone = self.cupti.detach(finalise=is_idle and not self._is_capturing())
        finally:
            self.cupti.buffers.filled.clear()
            _one_at_a_time.release()


@atexit.register
def _close_all() -> None:
    for trace in list(_open):
        trace.close(is_idle=False)


def _start_afresh() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.Lock()
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
