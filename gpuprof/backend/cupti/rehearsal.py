"""Runs a launch ahead of its time, as often as is wanted, and leaves no mark in memory."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from ctypes import c_size_t, c_uint8, c_void_p, pointer
from typing import Any, Self

from gpuprof.backend.cupti import frees, launches
from gpuprof.backend.cupti.counters import Counters
from gpuprof.backend.cupti.launches import Launch
from gpuprof.backend.cupti.session import CuptiError
from gpuprof.backend.driver import Driver
from gpuprof.errors import CudaError


class Checkpoint(ctypes.Structure):
    """CUpti_Checkpoint."""

    _fields_ = (
        ("structSize", c_size_t),
        ("ctx", c_void_p),
        ("reserveDeviceMB", c_size_t),
        ("reserveHostMB", c_size_t),
        ("allowOverwrite", c_uint8),
        ("optimizations", c_uint8),
        ("pPriv", c_void_p),
    )


class NotRestoredError(CuptiError):
    """A kernel's writes could not be undone."""


class Rehearsal:
    """A block inside a launch's entry callback, in which the context must be idle.

    It copies all of the context's memory, pinned memory included, and puts it back at its end. So
    nothing else may write to that meanwhile, and `frees` must be held. Raises CuptiError and
    CudaError.
    """

    def __init__(self, counters: Counters, driver: Driver, launch: Launch) -> None:
        self._counters, self._driver, self.launch = counters, driver, launch
        self._library = counters.checkpoints()
        self._saved = pointer(Checkpoint(structSize=ctypes.sizeof(Checkpoint), ctx=launch.context))
        self._has_run = False

    def __enter__(self) -> Self:
        self._counters.check("cuptiCheckpointSave", self._library.cuptiCheckpointSave(self._saved))
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            with suppress(CuptiError, CudaError):  # the user's data is worth a second try
                self.rewind()
            self.rewind()
        except (CuptiError, CudaError) as error:
            if isinstance(error, CudaError) and error.needs_restart:
                raise  # the kernel has faulted, and the memory is gone anyway
            raise NotRestoredError(str(error)) from None
        finally:
            self._library.cuptiCheckpointFree(self._saved)

    def run(self) -> None:
        """Run the kernel on the memory that it would have found, and wait for it."""
        self.rewind()
        frees.shared().check()
        self._driver.call(*self._call())
        self._has_run = True
        self._driver.synchronise(self.launch.context)

    def rewind(self) -> None:
        if not self._has_run:
            return
        self._driver.synchronise(self.launch.context)
        frees.shared().check()
        if status := self._library.cuptiCheckpointRestore(self._saved):
            raise CuptiError(f"cuptiCheckpointRestore failed with status {status}.")
        self._has_run = False
        self._driver.synchronise(self.launch.context)

    def _call(self) -> tuple[Any, ...]:
        launch = self.launch
        if launch.config:
            config = self._driver.api.CUlaunchConfig(_ptr=launch.config)
            return "cuLaunchKernelEx", config, launch.function, launch.arguments, launch.extra
        plain = launch.function, *launch.grid, *launch.block, launch.shared_bytes, launch.stream
        if launch.call in (launches.COOPERATIVE, launches.COOPERATIVE_PTSZ):
            return "cuLaunchCooperativeKernel", *plain, launch.arguments
        return "cuLaunchKernel", *plain, launch.arguments, launch.extra
